/* A program's spinning OpenMP threads run its channels, and no others are ever started for that.
 * A forked process is never helped so, which is why each rank runs this program anew. */
#include <dlfcn.h>
#include <sys/wait.h>

#include "comm/comm.h"
#include "host/state.h"
#include "support/common.h"
#include "support/pretend.h"

#define THREADS 2

/* Declared here, since each compiler's omp.h is for that compiler alone. */
void omp_set_num_threads(int count);
int omp_get_num_procs(void);

static int regions;

/* Counts the library's parallel regions, and this program's. */
void GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags);
__attribute__((visibility("default"))) void GOMP_parallel(void (*body)(void *), void *data,
                                                          unsigned threads, unsigned flags)
{
    void (*real)(void (*)(void *), void *, unsigned, unsigned);
    void *address = dlsym(RTLD_NEXT, "GOMP_parallel");
    memcpy(&real, &address, sizeof real);
    regions++;
    real(body, data, threads, flags);
}

static void do_nothing(void *unused)
{
    (void)unused;
}

/* Whether the call had a parallel region. */
static bool run(tutti_comm *comm, case_kind kind, size_t bytes)
{
    int before = regions;
    comm->host->helper_backoff = (tt_backoff){0};
    case_spec spec = {kind, TUTTI_BF16, TUTTI_SUM, bytes / 2 + 1, .in_place = bytes % 3 == 0};
    case_run(comm, &spec, &memory_guarded);
    return regions > before;
}

static void use_library(tutti_comm *comm)
{
    CHECK(!run(comm, CASE_ALLREDUCE, 2 * MIB));
    GOMP_parallel(do_nothing, NULL, 0, 0);
    /* The library looks for the threads only now and then. */
    while (!run(comm, CASE_ALLREDUCE, 128 * KIB))
        continue;

    CHECK(!run(comm, CASE_ALLREDUCE, 16 * KIB));
    for (size_t bytes = 64 * KIB; bytes < 4 * MIB; bytes += bytes / 2) {
        CHECK(run(comm, CASE_ALLREDUCE, bytes) && run(comm, CASE_ALLGATHER, bytes));
        CHECK(run(comm, CASE_REDUCE_SCATTER, bytes) && run(comm, CASE_ALLTOALL, bytes));
        CHECK(run(comm, CASE_BROADCAST, bytes) == (bytes >= MIB));
    }
    CHECK(!run(comm, CASE_SHIFT, 2 * MIB));

    /* A team that is larger than the rank's share of the cores would wait for its own threads. */
    omp_set_num_threads(9);
    CHECK(!run(comm, CASE_ALLREDUCE, 2 * MIB));
    omp_set_num_threads(THREADS);

    if (tutti_rank(comm) == 1) {
        sleep_microseconds(50000);
        tutti_abort(comm);
        return;
    }
    static float data[MIB];
    CHECK_STATUS(tutti_allreduce(comm, data, data, MIB, TUTTI_F32, TUTTI_SUM, TUTTI_HOST),
                 TUTTI_ERR_ABORTED);
}

static void start_anew(const rank_context *self)
{
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], self->id, sizeof *self->id) == sizeof *self->id);
    pid_t child = fork();
    if (child == 0) {
        CHECK(dup2(ends[0], STDIN_FILENO) == STDIN_FILENO);
        execl("/proc/self/exe", "rank", (char[]){(char)('0' + self->rank), 0},
              (char[]){(char)('0' + self->size), 0}, NULL);
        FAIL("cannot run this program again");
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
    if (argc == 3) {
        tutti_id id;
        tutti_comm *comm;
        pretend_cores(16);
        omp_set_num_threads(THREADS);
        CHECK(read(STDIN_FILENO, &id, sizeof id) == sizeof id);
        CHECK_OK(tutti_init_rank(&comm, &id, *argv[1] - '0', *argv[2] - '0', NULL));
        use_library(comm);
        tutti_destroy(comm);
        return 0;
    }
    if (omp_get_num_procs() < THREADS)
        SKIP("OpenMP's threads do not spin on a single core");
    set_variable("OMP_WAIT_POLICY", "active");
    for (int ranks = 2; ranks <= 3; ranks++)
        ranks_run_with(&(rank_options){ranks, AS_PROCESSES, .no_comm = true}, start_anew);
    return 0;
}
