tutti_layer(bootstrap bootstrap.c cores.c errors.c handle.c local.c network.c rendezvous.c
                      timeout.c grow/admission.c grow/asks.c grow/dials.c grow/job.c
                      grow/link.c grow/newcomer.c launch/derived_handle.c launch/handle_thread.c
                      launch/job_events.c launch/launch.c launch/pmi.c launch/pmix.c
                      launch/procfs.c launch/srun.c launch/store.c launch/torchrun.c
                      launch/tutti_run.c launch/unsupported.c launch/variable.c root/marker.c
                      root/client.c root/client_protocol.c root/message.c root/root.c
                      root/sessions.c)
