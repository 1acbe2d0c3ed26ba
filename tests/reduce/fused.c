/* A fused pass equals its sum and its copies one after another, whatever their lengths and
 * alignments.
 */
#include <fenv.h>

#include "reduce/trial.h"
#include "support/check.h"
#include "support/guard.h"

#define BUFFERS 6
#define BUFFER_BYTES 4096
#define MAX_OFFSET 64

typedef struct {
    char *whole[BUFFERS];
    char *used[BUFFERS];
    char wanted[BUFFERS][BUFFER_BYTES];
    size_t bytes;
} buffers;

static uint64_t random_state = 3;

static char *wanted_of(buffers *b, size_t index)
{
    return b->wanted[index] + (b->used[index] - b->whole[index]);
}

/* Half of the time all are aligned alike, as streaming needs. Some end at a guard page. */
static void fill(buffers *b, tutti_dtype type, size_t count)
{
    bool alike = random_one_in(&random_state, 2);
    size_t spare = random_below(&random_state, MAX_OFFSET / 8) * 8;
    uint64_t seed = random_next(&random_state);
    b->bytes = count * facts_of(type)->size;
    for (size_t i = 0; i < BUFFERS; i++) {
        spare = alike ? spare : random_below(&random_state, MAX_OFFSET);
        b->used[i] = b->whole[i] + BUFFER_BYTES - spare - b->bytes;
        memset(b->whole[i], (int)i + 1, BUFFER_BYTES);
        for (size_t at = 0; at < count; at++)
            element_set(b->used[i], at, type, data_element(DATA_HARD, type, seed, (int)i, at));
        memcpy(b->wanted[i], b->whole[i], BUFFER_BYTES);
    }
}

static void expect_sum(buffers *b, const tt_combination *sum, const size_t totals[2])
{
    for (size_t at = 0; at < b->bytes / facts_of(sum->type)->size; at++) {
        uint64_t terms[] = {element_get(sum->sources[0], at, sum->type),
                            element_get(sum->sources[1], at, sum->type)};
        uint64_t total = reference_reduce(sum->type, sum->op, terms, NULL, 2);
        element_set(wanted_of(b, totals[0]), at, sum->type, total);
        if (sum->destination_count == 2)
            element_set(wanted_of(b, totals[1]), at, sum->type, total);
    }
}

static void draw_copies(buffers *b, tt_fused *fused)
{
    fused->copy_count = 1 + (int)random_below(&random_state, TT_MAX_FUSED_COPIES);
    for (int c = 0; c < fused->copy_count; c++) {
        size_t to = random_below(&random_state, BUFFERS);
        size_t from = (to + 1 + random_below(&random_state, BUFFERS - 1)) % BUFFERS;
        fused->copies[c] = (tt_copy){b->used[to], b->used[from], random_one_in(&random_state, 2)};
        memcpy(wanted_of(b, to), wanted_of(b, from), b->bytes);
    }
}

static void try_fused(const tt_arithmetic *isa, buffers *b, tutti_dtype type, size_t count)
{
    fill(b, type, count);
    size_t totals[] = {2 * random_below(&random_state, 2), 1};
    tt_combination sum = {.type = type,
                          .op = random_one_in(&random_state, 2) ? TUTTI_SUM : TUTTI_AVG,
                          .ranks = 2,
                          .source_count = 2,
                          .destination_count = 1 + (int)random_below(&random_state, 2),
                          .sources = (const void *[]){b->used[0], b->used[1]},
                          .destinations = (void *[]){b->used[totals[0]], b->used[totals[1]]},
                          .final = true,
                          .streaming = random_one_in(&random_state, 2)};
    tt_fused fused = {tt_fused_can_sum(type, sum.op) ? &sum : NULL};
    if (fused.sum)
        expect_sum(b, &sum, totals);
    draw_copies(b, &fused);

    int rounding = random_one_in(&random_state, 4) ? FE_UPWARD : FE_TONEAREST;
    CHECK(fesetround(rounding) == 0);
    isa->fused(&fused, b->bytes);
    CHECK(fegetround() == rounding && fesetround(FE_TONEAREST) == 0);
    for (size_t i = 0; i < BUFFERS; i++)
        if (memcmp(b->whole[i], b->wanted[i], BUFFER_BYTES) != 0)
            FAIL("%s: buffer %zu is wrong after a fused pass of %zu %s with %d copies", isa->name,
                 i, count, facts_of(type)->name, fused.copy_count);
}

int main(void)
{
    static const tutti_dtype types[] = {TUTTI_U8, TUTTI_F16, TUTTI_BF16, TUTTI_F32, TUTTI_F64};
    static buffers b;
    for (size_t i = 0; i < BUFFERS; i++)
        b.whole[i] = guarded_allocate(BUFFER_BYTES);
    for (const tt_arithmetic *const *isa = available_isas(); *isa; isa++) {
        if (!(*isa)->fused) {
            CHECK(strcmp((*isa)->name, "zen5") == 0);
            printf("skipped: zen5 has no fused pass\n");
            continue;
        }
        for (size_t t = 0; t < COUNT_OF(types); t++)
            for (size_t count = 0; count * facts_of(types[t])->size <= BUFFER_BYTES - MAX_OFFSET;
                 count += 1 + count / 50)
                try_fused(*isa, &b, types[t], count);
    }
    for (size_t i = 0; i < BUFFERS; i++)
        guarded_release(b.whole[i], BUFFER_BYTES);
    return 0;
}
