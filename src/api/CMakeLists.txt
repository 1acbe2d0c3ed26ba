tutti_layer(api collectives.c comm.c group.c init_with.c insight.c inventory.c memory.c operators.c
                predict.c variable.c)
