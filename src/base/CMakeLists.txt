tutti_layer(base error.c log.c names.c rank_set.c settings.c signature.c system.c text.c)
