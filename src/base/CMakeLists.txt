tutti_layer(base cores.c descriptor.c error.c log.c loop.c names.c pci.c rank_set.c request.c
                 settings.c signature.c system.c text.c yield.c)
