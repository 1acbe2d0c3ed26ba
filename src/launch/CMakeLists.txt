tutti_layer(launch agreed.c ancestry.c errand.c launch.c pmi.c pmix.c pmix_api.c srun.c store.c
                   torchrun.c tutti_run.c unsupported.c variable.c)
