tutti_layer(api collectives.c comm.c describe.c group.c init_with.c insight.c inventory.c list.c
                memory.c operators.c overlap.c predict.c skip.c variable.c)
