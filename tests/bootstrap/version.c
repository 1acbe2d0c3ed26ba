/* Two ranks run different versions of the library. The second is this one with another number. */
#include <dlfcn.h>

#include "support/jobs.h"

typedef struct {
    tutti_status (*init_rank)(tutti_comm **, const tutti_id *, int, int, const tutti_config *);
    const char *(*last_error)(void);
    tutti_status (*destroy)(tutti_comm *);
} library;

static library load_other_version(void)
{
    void *handle = dlopen(OTHER_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        FAIL("%s", dlerror());
    library other = {dlsym(handle, "tutti_init_rank"), dlsym(handle, "tutti_last_error"),
                     dlsym(handle, "tutti_destroy")};
    CHECK(other.init_rank && other.last_error && other.destroy);
    return other;
}

static void versions_differ(const rank_context *self)
{
    library own = {tutti_init_rank, tutti_last_error, tutti_destroy};
    if (self->rank == 1)
        own = load_other_version();
    ranks_barrier(self);
    if (self->rank != job_argument(self))
        sleep_ms(200);
    tutti_comm *comm;
    CHECK_STATUS(own.init_rank(&comm, self->id, self->rank, 2, NULL), TUTTI_ERR_MISMATCH);
    char version[32];
    snprintf(version, sizeof version, " %d.%d.%d", TUTTI_VERSION_MAJOR, TUTTI_VERSION_MINOR,
             TUTTI_VERSION_PATCH);
    CHECK_CONTAINS(own.last_error(), "the library's version must be the same on all ranks");
    CHECK_CONTAINS(own.last_error(), version);
    CHECK_CONTAINS(own.last_error(), " 98.76.54");
    CHECK_OK(own.destroy(comm));
}

int main(void)
{
    for (long first = 0; first < 2; first++)
        START_JOB(versions_differ, 2, .no_comm = true, .argument = first);
    jobs_wait();
    return 0;
}
