/* What libnccl adds to a call: the same all-reduce through it and straight into Tutti, in
 * alternating batches. One rank and one element of host memory leave little else to time. */
#include <stdio.h>

#include "abi.h"
#include "common/fail.h"
#include "common/timing.h"

#define ROUNDS 101
#define CALLS 4096 /* in a batch */

typedef struct {
    const char *name;
    int grouped; /* calls in each group, or 0 */
    int premultiplied;
} pattern;

static ncclComm_t wrapped;
static tutti_comm *direct;
static ncclRedOp_t wrapped_doubling;
static tutti_op direct_doubling;
static float in = 3, out;

static int through_nccl(const pattern *how)
{
    int failed = how->grouped && ncclGroupStart();
    ncclRedOp_t op = how->premultiplied ? wrapped_doubling : ncclSum;
    for (int i = 0; i == 0 || i < how->grouped; i++)
        failed |= (int)ncclAllReduce(&in, &out, 1, ncclFloat32, op, wrapped, TUTTI_HOST);
    return failed | (how->grouped && ncclGroupEnd());
}

static int through_tutti(const pattern *how)
{
    int failed = how->grouped && tutti_group_begin();
    tutti_op op = how->premultiplied ? direct_doubling : TUTTI_SUM;
    for (int i = 0; i == 0 || i < how->grouped; i++)
        failed |= (int)tutti_allreduce(direct, &in, &out, 1, TUTTI_F32, op, TUTTI_HOST);
    return failed | (how->grouped && tutti_group_end());
}

static double nanoseconds_per_call(int (*issue)(const pattern *), const pattern *how)
{
    int failed = 0;
    out = 0;
    int64_t start = clock_now();
    for (int done = 0; done < CALLS; done += how->grouped ? how->grouped : 1)
        failed |= issue(how);
    double time = (double)(clock_now() - start) / CALLS;
    if (failed || out != (how->premultiplied ? 2 * in : in))
        FAIL_RUN("%s: the result is wrong; %s", how->name, tutti_last_error());
    return time;
}

int main(void)
{
    static const pattern patterns[] = {{"a lone call", 0, 0},
                                       {"a group of 1", 1, 0},
                                       {"a group of 64", 64, 0},
                                       {"PreMulSum", 0, 1}};
    float two = 2;
    tutti_id id;
    require_ok(tutti_id_create(&id));
    require_ok(tutti_init_rank(&direct, &id, 0, 1, NULL));
    require_ok(tutti_op_create_premul_sum(&direct_doubling, &two, TUTTI_F32, TUTTI_MEMORY_HOST));
    if (ncclCommInitAll(&wrapped, 1, NULL) ||
        ncclRedOpCreatePreMulSum(&wrapped_doubling, &two, ncclFloat32, ncclScalarHostImmediate,
                                 wrapped))
        FAIL_RUN("%s", ncclGetLastError(NULL));
    printf("%-14s %8s %8s %8s\n", "ns a call", "Tutti", "libnccl", "added");
    for (const pattern *how = patterns; how < patterns + COUNT_OF(patterns); how++) {
        double straight[ROUNDS], layered[ROUNDS], added[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            straight[round] = nanoseconds_per_call(through_tutti, how);
            layered[round] = nanoseconds_per_call(through_nccl, how);
            added[round] = layered[round] - straight[round];
        }
        printf("%-14s %8.1f %8.1f %8.1f\n", how->name, median(straight, ROUNDS),
               median(layered, ROUNDS), median(added, ROUNDS));
    }
    return ncclCommDestroy(wrapped) || tutti_destroy(direct);
}
