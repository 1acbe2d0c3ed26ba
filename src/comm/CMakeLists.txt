tutti_layer(comm clock_sync.c comm.c grow.c issue.c join.c newcomer.c options.c parent.c
                 shrink.c skip.c suspend.c telemetry.c worker.c)
