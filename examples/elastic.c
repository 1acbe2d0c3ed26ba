/* Training that loses ranks, takes replacements, and ends with the weights of an undisturbed run on
 * any number of ranks. With --kill, the first rank 0 dies at that step.
 *
 *     tutti run -n 4 --replace 10 elastic [--kill STEP] TEXT_FILE
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/fail.h"
#include "common/parse.h"
#include "trainer.h"

#define MICRO_BATCHES 12

/* The sum is over micro-batches and not over ranks, so it does not matter who computes which. */
static tutti_status train_one_step(tutti_comm *comm, trainer *t, tutti_accumulator *sum, int *step)
{
    int rank = tutti_rank(comm);
    int size = tutti_size(comm);
    size_t *terms = allocate((size_t)size, sizeof *terms);
    for (int other = 0; other < size; other++)
        terms[other] = (size_t)(MICRO_BATCHES * (other + 1) / size - MICRO_BATCHES * other / size);
    tutti_status status = tutti_accumulator_begin(sum, comm, terms);
    free(terms);

    step_result *result = &t->model->step_result;
    int end = MICRO_BATCHES * (rank + 1) / size;
    for (int part = MICRO_BATCHES * rank / size; part < end && status == TUTTI_OK; part++) {
        trainer_compute_gradient(t, *step, part, MICRO_BATCHES);
        status = tutti_accumulator_add(sum, result, TUTTI_HOST);
    }
    if (status == TUTTI_OK)
        status = tutti_accumulator_allreduce(sum, result, TUTTI_HOST);
    if (status == TUTTI_OK) {
        trainer_update(t, (*step)++);
        trainer_show_progress(t, comm);
    }
    return status;
}

/* Newcomers have no state yet, and some survivors may be a step ahead of others. Any one's state is
 * sound, and rank 0 has been a member longest. */
static tutti_status take_state_of_rank_0(tutti_comm *comm, trainer *t, int *step)
{
    struct {
        parameters parameters;
        int step;
    } *state = allocate(1, sizeof *state);
    state->parameters = t->model->parameters;
    state->step = *step;
    tutti_status status =
        tutti_broadcast(comm, state, state, sizeof *state, TUTTI_U8, 0, TUTTI_HOST);
    /* A failed call may leave half a result, so the old state stays until the new one is whole. */
    if (status == TUTTI_OK) {
        t->model->parameters = state->parameters;
        *step = state->step;
    }
    if (status == TUTTI_OK && tutti_rank(comm) == 0)
        printf("step %3d  ranks: %d\n", *step, tutti_size(comm));
    fflush(stdout);
    free(state);
    return status;
}

int main(int argc, char **argv)
{
    bool kills = argc == 4 && strcmp(argv[1], "--kill") == 0;
    if (!kills && (argc != 2 || strcmp(argv[1], "--help") == 0))
        FAIL_USAGE("usage: tutti run -n RANKS --replace COUNT elastic [--kill STEP] TEXT_FILE");
    int fatal_step = kills ? parse_integer("--kill", argv[2], 2, STEPS) : 0;
    trainer t;
    trainer_open(&t, argv[argc - 1], false);
    tutti_accumulator *sum;
    require_ok(tutti_accumulator_create(&sum, sizeof(step_result) / sizeof(float), TUTTI_F32,
                                        TUTTI_SUM, TUTTI_MEMORY_HOST));
    tutti_comm *comm;
    require_ok(tutti_init(&comm, NULL)); /* a replacement waits here for tutti_grow */
    bool is_victim = tutti_rank(comm) == 0;

    bool in_step = false;
    for (int step = 1; !in_step || step <= STEPS;) {
        if (is_victim && step == fatal_step)
            raise(SIGKILL);
        tutti_status status =
            in_step ? train_one_step(comm, &t, sum, &step) : take_state_of_rank_0(comm, &t, &step);
        tutti_comm *next = NULL;
        if (status == TUTTI_OK)
            status = tutti_grow(comm, 0, &next);
        /* A rank gets ABORTED if another survivor's shrink reaches it before the loss does. */
        if (status == TUTTI_ERR_PEER_LOST || status == TUTTI_ERR_ABORTED)
            status = tutti_shrink(comm, NULL, 0, &next);
        require_ok(status);
        in_step = !next;
        if (next) {
            tutti_destroy(comm);
            comm = next;
        }
    }

    /* Each rank prints its own, since one more collective could fail too. */
    printf("rank %d: weight checksum %016" PRIx64 "\n", tutti_rank(comm),
           trainer_checksum(&t, comm));
    require_ok(tutti_destroy(comm));
    require_ok(tutti_accumulator_destroy(sum));
    trainer_close(&t);
    return 0;
}
