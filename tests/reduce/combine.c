/* Every type and operator, over source counts, lengths and placements. */
#include "reduce/trial.h"
#include "support/check.h"
#include "support/guard.h"

static uint64_t random_state = 1;

static void run(tutti_dtype type, tutti_op op, int sources, size_t count)
{
    trial drawn = trial_draw(&random_state, type, op, sources, count);
    trial_run(&drawn);
}

/* Every length up to a little over the widest vector, then some around each larger threshold. */
static void test_lengths(tutti_dtype type, tutti_op op)
{
    static const size_t thresholds[] = {128, 256, 512, 1024, 2048, 2304, 4096};
    size_t size = facts_of(type)->size;
    for (size_t count = 0; count <= 64 / size + 18; count++)
        for (int sources = 1; sources <= 3; sources++)
            run(type, op, sources, count);
    for (size_t i = 0; i < COUNT_OF(thresholds); i++)
        for (size_t count = thresholds[i] / size - 1; count <= thresholds[i] / size + 1; count++)
            run(type, op, 2, count);
}

static void test_source_counts(tutti_dtype type, tutti_op op)
{
    static const int many[] = {23, 31, 32, 33, 64, 65};
    size_t block_and_tail = 300 / facts_of(type)->size;
    for (int sources = 1; sources <= 17; sources++)
        run(type, op, sources, block_and_tail);
    run(type, op, RANDOM_PICK(&random_state, many), block_and_tail);
    if (op == TUTTI_AVG) {
        run(type, op, 1024, block_and_tail);
        run(type, op, 1025 + (int)random_below(&random_state, 70), 9);
    }
}

/* The paths of a plain sum, which the draws above might miss. */
static void test_plain_sums(tutti_dtype type)
{
    for (unsigned variant = 0; variant < 8 * PLACE_COUNT; variant++)
        trial_run(&(trial){type, TUTTI_SUM, 2 + (int)(variant % 3), 2700 / facts_of(type)->size,
                           .other_destinations = (int)(variant & 1), .streaming = variant & 2,
                           .in_place = variant & 4, .place = variant / 8, .seed = variant});
}

static void test_scale(tutti_dtype type)
{
    for (size_t count = 1; count < 5000; count += 1 + count / 3)
        trial_run(&(trial){type, TUTTI_PROD, 2, count, .partial = true, .scales = true,
                           .in_place = count % 2, .place = count % PLACE_COUNT, .seed = count});
}

static void test_copy(void (*copy)(void *, const void *, size_t))
{
    enum { BYTES = 2700 };
    char *from = guarded_allocate(BYTES);
    char *to = guarded_allocate(BYTES);
    for (size_t i = 0; i < BYTES; i++)
        from[i] = (char)(random_next(&random_state) | 1);
    for (size_t bytes = 0; bytes < BYTES - 64; bytes += 1 + bytes / 100) {
        for (size_t spare = 0; spare <= 64; spare++) {
            char wanted[BYTES] = {0};
            memset(to, 0, BYTES);
            memcpy(wanted + BYTES - spare - bytes, from + BYTES - bytes, bytes);
            copy(to + BYTES - spare - bytes, from + BYTES - bytes, bytes);
            CHECK(memcmp(to, wanted, BYTES) == 0);
        }
    }
    guarded_release(from, BYTES);
    guarded_release(to, BYTES);
}

/* These are read in several parts at once. */
static void test_long_copy(void (*copy)(void *, const void *, size_t))
{
    enum { BYTES = 66000 };
    char *from = guarded_allocate(BYTES);
    char *to = guarded_allocate(BYTES);
    for (size_t i = 0; i < BYTES; i++)
        from[i] = (char)(random_next(&random_state) | 1);
    for (size_t start = 1; start < 500; start += 7) {
        size_t spare = start % 5;
        memset(to, 0, BYTES);
        copy(to + start, from + start + spare, BYTES - start - spare);
        CHECK(memcmp(to + start, from + start + spare, BYTES - start - spare) == 0);
        CHECK(to[start - 1] == 0 && (spare == 0 || to[BYTES - spare] == 0));
    }
    guarded_release(from, BYTES);
    guarded_release(to, BYTES);
}

int main(void)
{
    for (tutti_dtype type = 0; type < TYPE_COUNT; type++) {
        for (tutti_op op = 0; op < OP_COUNT && type_takes_op(type, op); op++) {
            test_lengths(type, op);
            test_source_counts(type, op);
        }
        test_plain_sums(type);
        test_scale(type);
    }
    for (const tt_arithmetic *const *isa = available_isas(); *isa; isa++) {
        test_copy((*isa)->copy_local);
        test_copy((*isa)->copy_shared);
        test_copy((*isa)->copy_remote);
        test_copy((*isa)->copy_streaming);
        test_long_copy((*isa)->copy_shared);
        test_long_copy((*isa)->copy_remote);
        test_long_copy((*isa)->copy_streaming);
    }
    return 0;
}
