/* Usage: failing_rank FAILURES SIZE STATUS
 * Whenever the job is whole, its rank 0 fails, FAILURES times in all: with STATUS, or by SIGKILL if
 * that is 0. The job ends once it has SIZE ranks after the last failure. */
#include <signal.h>
#include <stdlib.h>

#include "support/check.h"

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    int failures = (int)strtol(argv[1], NULL, 10);
    int final_size = (int)strtol(argv[2], NULL, 10);
    int exit_status = (int)strtol(argv[3], NULL, 10);
    int whole;
    tutti_launcher(&whole, NULL);
    tutti_comm *comm;
    CHECK_OK(tutti_init(&comm, NULL));
    for (int failed = 0;; usleep(1000)) {
        tutti_status status =
            tutti_allreduce(comm, &failed, &failed, 1, TUTTI_I32, TUTTI_MAX, TUTTI_HOST);
        if (status == TUTTI_OK && failed == failures && tutti_size(comm) == final_size)
            break;
        if (status == TUTTI_OK && failed < failures && tutti_size(comm) == whole &&
            tutti_rank(comm) == 0) {
            if (exit_status == 0)
                raise(SIGKILL);
            _exit(exit_status);
        }
        tutti_comm *next = NULL;
        if (status == TUTTI_OK)
            status = tutti_grow(comm, 0, &next);
        if (status != TUTTI_OK) {
            CHECK_OK(tutti_shrink(comm, NULL, 0, &next));
            failed++;
        }
        if (next)
            CHECK_OK(tutti_destroy(comm));
        comm = next ? next : comm;
    }
    printf("rank %d was started as %s\n", tutti_rank(comm), getenv("TUTTI_RANK"));
    return tutti_destroy(comm);
}
