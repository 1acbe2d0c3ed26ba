/* Data-parallel training. Each rank computes the gradient of its own examples, and an all-reduce
 * sums them. Since every rank gets the same bits, their weights never drift apart.
 *
 *     tutti run -n 4 train [--host | --gpu] TEXT_FILE
 */
#include <stdio.h>
#include <string.h>

#include "common/cuda.h"
#include "common/fail.h"
#include "common/launched.h"
#include "trainer.h"

static bool choose_gpu(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--help") != 0)
        return trainer_can_use_gpu();
    if (argc == 3 && strcmp(argv[1], "--host") == 0)
        return false;
    if (argc != 3 || strcmp(argv[1], "--gpu") != 0)
        FAIL_USAGE("usage: tutti run -n RANKS train [--host | --gpu] TEXT_FILE");
    if (!trainer_can_use_gpu())
        FAIL_RUN("cannot use a GPU: %s", tutti_last_error());
    return true;
}

int main(int argc, char **argv)
{
    bool gpu = choose_gpu(argc, argv);
    tutti_config config = TUTTI_CONFIG_INIT;
    if (gpu)
        config.device = cuda_select(launched_rank());
    trainer t;
    trainer_open(&t, argv[argc - 1], gpu);
    tutti_comm *comm;
    require_ok(tutti_init(&comm, &config));
    if (tutti_rank(comm) == 0)
        printf("Training %d weights on %s (%zu bytes), on the %s; ranks: %d\n", WEIGHTS,
               argv[argc - 1], t.length, gpu ? "GPU" : "host", tutti_size(comm));

    /* On a GPU these calls only queue work on the stream, which keeps it in order. */
    step_result *result = &t.model->step_result;
    for (int step = 1; step <= STEPS; step++) {
        trainer_compute_gradient(&t, step, tutti_rank(comm), tutti_size(comm));
        require_ok(tutti_allreduce(comm, result, result, sizeof *result / sizeof(float), TUTTI_F32,
                                   TUTTI_SUM, t.stream));
        trainer_update(&t, step);
        trainer_show_progress(&t, comm);
    }

    bool same = trainer_compare_weights(&t, comm);
    require_ok(tutti_destroy(comm));
    trainer_close(&t);
    return same ? 0 : 1;
}
