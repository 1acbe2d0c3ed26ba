tutti_layer(comm clock_sync.c comm.c issue.c join.c options.c parent.c shrink.c skip.c
                 telemetry.c worker.c)
