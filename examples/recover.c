/* Training that survives the loss of a rank. Part of the way through, rank 0 is killed; the others
 * shrink their communicator, agree on the weights again, and finish.
 *
 *     tutti run -n 4 --keep-going recover TEXT_FILE
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/fail.h"
#include "trainer.h"

#define FATAL_STEP (STEPS * 3 / 10)

/* Some survivors may have finished the failed call, and be a step ahead of the others. Any one's
 * state is sound, since a step changes it only after its all-reduce; so all take rank 0's. */
static tutti_status agree(tutti_comm *comm, parameters *state, int32_t *step)
{
    parameters *received = allocate(1, sizeof *received);
    int32_t received_step;
    tutti_status status = tutti_broadcast(comm, step, &received_step, 1, TUTTI_I32, 0, TUTTI_HOST);
    if (status == TUTTI_OK)
        status = tutti_broadcast(comm, state, received, sizeof *state, TUTTI_U8, 0, TUTTI_HOST);
    /* A failed call may leave half a result, so the old state stays until the new one is whole. */
    if (status == TUTTI_OK) {
        *state = *received;
        *step = received_step;
    }
    free(received);
    return status;
}

static tutti_status recover(tutti_comm **comm, tutti_status failure, trainer *t, int32_t *step)
{
    /* A rank gets ABORTED if another survivor's shrink reaches it before the loss does. */
    if (failure != TUTTI_ERR_PEER_LOST && failure != TUTTI_ERR_ABORTED)
        require_ok(failure);
    tutti_comm *survivors;
    require_ok(tutti_shrink(*comm, NULL, 0, &survivors));
    tutti_destroy(*comm);
    *comm = survivors;
    if (tutti_rank(survivors) == 0)
        printf("step %3d  failed; going on with the ranks left: %d\n", *step,
               tutti_size(survivors));
    return agree(survivors, &t->model->parameters, step);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        FAIL_USAGE("usage: tutti run -n RANKS --keep-going recover TEXT_FILE");
    trainer t;
    trainer_open(&t, argv[1], false);
    tutti_comm *comm;
    require_ok(tutti_init(&comm, NULL));
    if (tutti_size(comm) < 2)
        FAIL_USAGE("one rank will be lost, so start at least two: tutti run -n 4 --keep-going ...");
    bool is_victim = tutti_rank(comm) == 0;

    step_result *result = &t.model->step_result;
    for (int32_t step = 1; step <= STEPS;) {
        if (is_victim && step == FATAL_STEP)
            raise(SIGKILL);
        trainer_compute_gradient(&t, step, comm);
        tutti_status status = tutti_allreduce(comm, result, result, sizeof *result / sizeof(float),
                                              TUTTI_F32, TUTTI_SUM, TUTTI_HOST);
        if (status == TUTTI_OK) {
            trainer_update(&t);
            trainer_show_progress(&t, comm);
            step++;
        }
        while (status != TUTTI_OK)
            status = recover(&comm, status, &t, &step);
    }

    bool same = trainer_compare_weights(&t, comm);
    require_ok(tutti_destroy(comm));
    trainer_close(&t);
    return same ? 0 : 1;
}
