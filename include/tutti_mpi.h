/* Makes a Tutti communicator from an MPI communicator. SPDX-License-Identifier: MIT
 *
 * All of this is compiled into the program, against the program's own MPI, so one libtutti serves
 * every MPI. MPI carries only the start-up.
 */
#ifndef TUTTI_MPI_H
#define TUTTI_MPI_H

#include <mpi.h>
#include <stdlib.h>

#include "tutti.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Names that end in an underscore are not for use. */

typedef struct tutti_mpi_call_ {
    MPI_Comm ranks;
    const char *failure;
    char text[MPI_MAX_ERROR_STRING];
} tutti_mpi_call_;

static inline const char *tutti_mpi_allgather_(void *context, const void *in, void *out,
                                               size_t bytes)
{
    tutti_mpi_call_ *call = (tutti_mpi_call_ *)context;
    int length, code;
    if (call->failure)
        return call->failure;
    code = MPI_Allgather(in, (int)bytes, MPI_BYTE, out, (int)bytes, MPI_BYTE, call->ranks);
    if (code == MPI_SUCCESS)
        return NULL;
    return MPI_Error_string(code, call->text, &length) == MPI_SUCCESS ? call->text
                                                                      : "MPI_Allgather failed";
}

/* MPI_Finalize waits for every rank, so a rank that exits with an error leaves it out: the launcher
 * then ends the job. */
static inline void tutti_mpi_finish_(int exit_status, void *unused)
{
    int finalized;
    (void)unused;
    if (exit_status == 0 && MPI_Finalized(&finalized) == MPI_SUCCESS && !finalized)
        MPI_Finalize();
}

#ifndef __USE_MISC /* glibc hides it from strict ISO C */
extern int on_exit(void (*)(int, void *), void *);
#endif

static inline const char *tutti_mpi_start_(MPI_Comm ranks, int *rank, int *size)
{
    int flag;
    if (MPI_Finalized(&flag) != MPI_SUCCESS || flag)
        return "MPI has been finalized";
    if (MPI_Initialized(&flag) != MPI_SUCCESS || !flag) {
        if (MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &flag) != MPI_SUCCESS)
            return "MPI_Init_thread failed";
        on_exit(tutti_mpi_finish_, NULL);
    }
    if (ranks == MPI_COMM_NULL)
        return "the MPI communicator is MPI_COMM_NULL";
    if (MPI_Comm_test_inter(ranks, &flag) != MPI_SUCCESS || flag)
        return "the MPI communicator is not an intracommunicator";
    MPI_Comm_rank(ranks, rank);
    MPI_Comm_size(ranks, size);
    return NULL;
}

/* Collective over `ranks`, whose order the new communicator keeps. If nobody has started MPI, this
 * does, and finalizes it when the program exits with status 0. `config` may be NULL. */
static inline tutti_status tutti_init_mpi(tutti_comm **comm, MPI_Comm ranks,
                                          const tutti_config *config)
{
    tutti_mpi_call_ call;
    int rank = 0, size = 1;
    call.ranks = ranks;
    call.failure = tutti_mpi_start_(ranks, &rank, &size);
    return tutti_init_with(comm, tutti_mpi_allgather_, &call, rank, size, config);
}

#ifdef __cplusplus
}
#endif

#endif
