tutti_layer(api accumulator.c collectives.c comm.c describe.c group.c init_with.c list.c memory.c
                operators.c overlap.c pending.c predict.c requests.c resources.c skip.c
                suspend.c tagged.c terms.c variable.c)
