#include "bootstrap/launch/pmix_api.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "base/system.h"
#include "bootstrap/launch/procfs.h"

#define LIBRARY "libpmix.so.2"

static bool bind_all(void *library, tt_pmix *pmix)
{
    const tt_symbol functions[] = {{"PMIx_Init", &pmix->init},
                                   {"PMIx_Finalize", &pmix->finalize},
                                   {"PMIx_Put", &pmix->put},
                                   {"PMIx_Commit", &pmix->commit},
                                   {"PMIx_Fence", &pmix->fence},
                                   {"PMIx_Get", &pmix->get},
                                   {"PMIx_Error_string", &pmix->explain},
                                   {"PMIx_Get_version", &pmix->version}};
    return tt_symbols_bind(library, functions, TT_COUNT_OF(functions));
}

/* The launcher's own copy is the one that its MPI would load, and may be on no search path. */
static void *open_launchers_copy(pid_t launcher)
{
    char *path = getauxval(AT_SECURE) ? NULL : tt_procfs_find_library(launcher, LIBRARY);
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    free(path);
    return library;
}

tutti_status tt_pmix_load(pid_t launcher, tt_pmix *pmix)
{
    if (bind_all(dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD), pmix) ||
        bind_all(open_launchers_copy(launcher), pmix) || bind_all(dlopen(LIBRARY, RTLD_NOW), pmix))
        return TUTTI_OK;
    return TT_FAIL(TUTTI_ERR_SYSTEM,
                   "a PMIx launcher started this job, but " LIBRARY " cannot be loaded (%s); add "
                   "its folder to LD_LIBRARY_PATH, or use tutti_mpi.h or srun --mpi=none",
                   dlerror());
}
