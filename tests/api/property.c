/* Draws jobs, and in each a sequence of operations, groups, requests and communicators.
 * Usage: test_api_property [SEED [JOBS]]. Job j has the seed SEED + j, so one can be run alone. */
#include <inttypes.h>

#include "support/common.h"

#define STEPS 30
#define MAX_GROUP 8

typedef struct {
    const rank_context *self;
    tutti_comm *comms[2];
    uint64_t shared; /* draws that all ranks make alike */
    uint64_t own;
    size_t max_bytes;
    op_case *cases[MAX_GROUP];
    int case_count;
    tutti_request *request; /* for `cases`, if they still run */
} sequence;

static op_case *start_one(sequence *s, case_kind kind_limit)
{
    static const test_memory *const memories[] = {&memory_heap, &memory_heap, &memory_guarded,
                                                  &memory_library};
    tutti_comm *comm = s->comms[random_one_in(&s->shared, 4)];
    case_spec spec = case_draw(&s->shared, kind_limit, s->self->size, s->max_bytes);
    spec.root %= tutti_size(comm);
    spec.misaligned = random_one_in(&s->own, 2);
    spec.gaps = random_one_in(&s->own, 2);
    if (random_one_in(&s->own, 10))
        sleep_microseconds((long)random_below(&s->own, 200));
    return case_start(comm, &spec, RANDOM_PICK(&s->own, memories));
}

static void finish_group(sequence *s)
{
    if (s->request)
        CHECK_OK(tutti_wait(s->request));
    s->request = NULL;
    while (s->case_count > 0)
        case_finish(s->cases[--s->case_count]);
}

static void run_group(sequence *s)
{
    finish_group(s);
    int count = (int)random_below(&s->shared, MAX_GROUP + 1);
    int depth = 1;
    CHECK_OK(tutti_group_begin());
    while (s->case_count < count) {
        op_case *started = start_one(s, CASE_ALLGATHER_ALLOC);
        s->cases[s->case_count++] = started;
        if (random_one_in(&s->own, 4)) {
            CHECK_OK(tutti_group_begin());
            depth++;
        }
    }
    while (--depth > 0)
        CHECK_OK(tutti_group_end());
    CHECK_OK(random_one_in(&s->own, 3) ? tutti_group_end_async(&s->request) : tutti_group_end());
}

static void run_sequence(const rank_context *self)
{
    uint64_t seed = *(const uint64_t *)self->argument;
    sequence s = {self,
                  {self->comm},
                  random_fork(seed, RANKS_LIMIT),
                  random_fork(seed, (uint64_t)self->rank)};
    s.max_bytes = (random_one_in(&s.shared, 3) ? SCALED(2 * MIB) : 32 * KIB) / (size_t)self->size;
    CHECK_OK(tutti_split(self->comm, (int)random_below(&s.own, 2), (int)random_below(&s.own, 4),
                         &s.comms[1], NULL));
    for (int step = 0; step < STEPS; step++) {
        if (random_one_in(&s.shared, 3))
            run_group(&s);
        else
            case_finish(start_one(&s, CASE_KIND_COUNT));
    }
    finish_group(&s);
    CHECK_OK(tutti_destroy(s.comms[1]));
}

static uint64_t number_argument(int argc, char **argv, int index, uint64_t otherwise)
{
    if (index >= argc)
        return otherwise;
    char *end;
    uint64_t number = strtoull(argv[index], &end, 0);
    if (end == argv[index] || *end)
        FAIL("\"%s\" is not a number; usage: %s [SEED [JOBS]]", argv[index], argv[0]);
    return number;
}

int main(int argc, char **argv)
{
    static const int sizes[] = {1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 16};
    uint64_t first = number_argument(argc, argv, 1, 1);
    uint64_t jobs = number_argument(argc, argv, 2, SCALED(60));
    for (uint64_t seed = first; seed - first < jobs; seed++) {
        uint64_t random = random_fork(seed, RANKS_LIMIT + 1);
        int size = RANDOM_PICK(&random, sizes);
        printf("seed %" PRIu64 ": %d ranks\n", seed, size);
        ranks_run(size, random_one_in(&random, 2) ? AS_THREADS : AS_PROCESSES, run_sequence, &seed);
    }
    return 0;
}
