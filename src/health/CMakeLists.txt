tutti_layer(health agreement.c chain.c cycle.c delay.c liveness.c mismatch.c monitor.c)
