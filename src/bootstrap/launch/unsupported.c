/* Launchers that may start a process with no way to reach the others. They are recognised so that
 * init fails rather than run alone, and because they know the local rank. */
#include "bootstrap/launch/launcher.h"

#define LAUNCHER(title, rank_variable, ...)                                                        \
    {                                                                                              \
        .name = (title), .variables = {rank_variable}, .rank = (rank_variable), __VA_ARGS__        \
    }

/* The general ones come last, since the others set their variables too. */
const tt_launcher tt_unsupported_launchers[] = {
    LAUNCHER("Cray PALS", "PALS_RANKID", .size = "PMI_SIZE", .local_rank = "PALS_LOCAL_RANKID",
             .remedy = "give mpiexec --pmi=pmix"),
    LAUNCHER("aprun", "ALPS_APP_PE", .size = "PMI_SIZE"),
    LAUNCHER("Flux", "FLUX_TASK_RANK", .size = "FLUX_JOB_SIZE", .local_rank = "FLUX_TASK_LOCAL_ID",
             .remedy = "give flux -o pmi=simple"),
    LAUNCHER("jsrun", "JSM_NAMESPACE_RANK", .size = "JSM_NAMESPACE_SIZE",
             .local_rank = "JSM_NAMESPACE_LOCAL_RANK"),
    LAUNCHER("MVAPICH's launcher", "MV2_COMM_WORLD_RANK", .size = "MV2_COMM_WORLD_SIZE",
             .local_rank = "MV2_COMM_WORLD_LOCAL_RANK", .remedy = "use its mpiexec"),
    LAUNCHER("horovodrun", "HOROVOD_RANK", .size = "HOROVOD_SIZE",
             .local_rank = "HOROVOD_LOCAL_RANK", .remedy = "give horovodrun --mpi"),
    LAUNCHER("Open MPI", "OMPI_COMM_WORLD_RANK", .size = "OMPI_COMM_WORLD_SIZE",
             .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK",
             .remedy = "let its PMIX_* variables reach the program"),
    {.name = "a launcher that sets PMI_PORT",
     .variables = {"PMI_ID", "PMI_PORT"},
     .rank = "PMI_ID",
     .size = "PMI_SIZE",
     .local_rank = "MPI_LOCALRANKID",
     .remedy = "leave out -pmi-port"},
    LAUNCHER("a launcher that sets PMI_RANK", "PMI_RANK", .size = "PMI_SIZE",
             .local_rank = "PMI_LOCAL_RANK", .remedy = "let PMI_FD and PMI_SIZE reach the program"),
    LAUNCHER("a launcher that sets PMIX_RANK", "PMIX_RANK",
             .remedy = "let all its PMIX_* variables reach the program"),
    {NULL}};
