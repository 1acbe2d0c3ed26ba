/* The race against the MPI in PATH builds, checks its results and prints its table. */
#include "cli/shell.h"

#define RACE "python3 \"$SOURCE/bench/race_mpi.py\" --build \"$BUILD\" "

int main(void)
{
    shell_expect(2, "has no bin/mpicc", RACE "--mpi absent");
    shell_skip_if_sanitized();
    if (!*shell(0, "command -v mpicc >/dev/null && command -v mpirun; true"))
        shell_skip("there is no MPI in PATH");
    const char *text = shell(0, RACE "--only default --sizes 8,64K --time 0 allreduce broadcast "
                                     "allgather alltoall reduce_scatter");
    CHECK(occurrences(text, "64 KiB") == 5 && occurrences(text, "geometric mean") == 5);
    return 0;
}
