tutti_layer(health agreement.c)
