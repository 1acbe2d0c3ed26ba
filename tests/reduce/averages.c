/* Integer averages whose partial sums are passed on, as by a tree over up to 65,536 ranks. */
#include <inttypes.h>
#include <stdlib.h>

#include "reduce/trial.h"
#include "support/check.h"
#include "support/guard.h"

enum { MOST_RANKS = 65536, FAN_IN = 7, PATTERNS = 11, COUNT = 263, EXTREMES = 4 };

typedef struct {
    const tt_arithmetic *isa;
    tutti_dtype type;
    int ranks;
    size_t count;
    char *inputs[PATTERNS]; /* rank r has number r % PATTERNS */
} job;

/* The first elements are the same on all ranks, and give the largest sums. */
static uint64_t input_of(tutti_dtype type, int pattern, size_t index)
{
    uint64_t top_bit = 1ULL << (8 * facts_of(type)->size - 1);
    uint64_t extremes[EXTREMES] = {top_bit, top_bit - 1, 2 * top_bit - 1, top_bit + 1};
    return index < EXTREMES ? extremes[index] : data_element(DATA_HARD, type, 1, pattern, index);
}

/* Ranks [low, high), in subtrees of uneven size, so that inputs and partial sums mix. */
static void combine(const job *self, int low, int high, bool final, void *result)
{
    size_t bytes = self->count * tt_accumulator_size(self->type, TUTTI_AVG);
    char *partials = malloc(FAN_IN * bytes);
    CHECK(partials);
    const void *sources[FAN_IN];
    bool wide[FAN_IN];
    int count = 0;
    for (int span = TT_DIVIDE_UP(high - low, FAN_IN); low < high; low += span, count++) {
        int end = TT_MIN(low + span, high);
        wide[count] = end - low > 1;
        sources[count] = wide[count] ? partials + count * bytes : self->inputs[low % PATTERNS];
        if (wide[count])
            combine(self, low, end, false, partials + count * bytes);
    }
    self->isa->combine(&(tt_combination){self->type, TUTTI_AVG, self->ranks, count, 1, sources,
                                         &result, wide, final},
                       self->count);
    free(partials);
}

static void test_tree(tutti_dtype type, int ranks, size_t count)
{
    static uint64_t inputs[MOST_RANKS];
    job self = {.type = type, .ranks = ranks, .count = count};
    size_t bytes = count * facts_of(type)->size;
    uint64_t expected[COUNT];
    for (int p = 0; p < PATTERNS; p++) {
        self.inputs[p] = guarded_allocate(bytes);
        for (size_t i = 0; i < count; i++)
            element_set(self.inputs[p], i, type, input_of(type, p, i));
    }
    for (size_t i = 0; i < count; i++) {
        for (int rank = 0; rank < ranks; rank++)
            inputs[rank] = element_get(self.inputs[rank % PATTERNS], i, type);
        expected[i] = reference_reduce(type, TUTTI_AVG, inputs, NULL, ranks);
        CHECK(i >= EXTREMES || expected[i] == inputs[0]);
    }
    for (const tt_arithmetic *const *isa = available_isas(); *isa; isa++) {
        char *result = guarded_allocate(bytes);
        self.isa = *isa;
        combine(&self, 0, ranks, true, result);
        for (size_t i = 0; i < count; i++)
            if (element_get(result, i, type) != expected[i])
                FAIL("%s: %s on %d ranks: element %zu is 0x%" PRIx64 ", not 0x%" PRIx64,
                     (*isa)->name, facts_of(type)->name, ranks, i, element_get(result, i, type),
                     expected[i]);
        guarded_release(result, bytes);
    }
    for (int p = 0; p < PATTERNS; p++)
        guarded_release(self.inputs[p], bytes);
}

int main(void)
{
    for (tutti_dtype type = 0; !type_is_float(type); type++) {
        for (int ranks = 2; ranks < 400; ranks += 1 + ranks / 2)
            test_tree(type, ranks, COUNT);
        test_tree(type, MOST_RANKS - 1, 17);
        test_tree(type, MOST_RANKS, 17);
    }
    return 0;
}
