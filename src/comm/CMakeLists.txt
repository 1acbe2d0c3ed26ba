tutti_layer(comm agreement.c comm.c delay.c issue.c job_events.c join.c liveness.c monitor.c options.c parent.c
                 shrink.c shrink_here.c skip.c split.c worker.c)
target_sources(tt_comm PRIVATE chain.c circle.c clocks.c insight.c)
