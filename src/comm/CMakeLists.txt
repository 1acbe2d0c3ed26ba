tutti_layer(comm agreement.c chain.c circle.c clocks.c comm.c delay.c insight.c issue.c join.c
                 liveness.c monitor.c options.c parent.c shrink.c skip.c split.c worker.c)
