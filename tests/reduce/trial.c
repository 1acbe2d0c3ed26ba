#include "reduce/trial.h"

#include <inttypes.h>
#include <stdlib.h>

#include "support/check.h"
#include "support/guard.h"

#define MARGIN 128
#define SLOT_BYTES (TRIAL_MAX_COUNT * sizeof(uint64_t) + 65536)
#define POISON 0xa5

/* One buffer of a trial, somewhere between two guard pages. */
typedef struct {
    char *slot;
    char *data;
    tutti_dtype type;
} operand;

static operand inputs[TRIAL_MAX_SOURCES];
static operand outputs[TRIAL_MAX_DESTINATIONS];
static bool wide[TRIAL_MAX_SOURCES];
static uint64_t expected[TRIAL_MAX_COUNT];

const tt_arithmetic *const *available_isas(void)
{
    static const tt_arithmetic *found[TT_ISA_COUNT];
    if (found[0])
        return found;
    int count = 0;
    for (tt_isa isa = TT_ISA_PORTABLE; isa < TT_ISA_COUNT; isa++) {
        if (tt_arithmetic_select(isa, &found[count]) == TUTTI_OK)
            printf("testing %s\n", found[count++]->name);
        else
            printf("skipped: %s\n", tutti_last_error());
    }
    const tt_arithmetic *best = NULL;
    CHECK_OK(tt_arithmetic_select(TT_ISA_AUTO, &best));
    CHECK(count > 0 && best == found[count - 1]);
    return found;
}

static size_t bytes_of(const trial *self, const operand *buffer)
{
    return self->count * facts_of(buffer->type)->size;
}

static char *margin_start(const operand *buffer)
{
    return buffer->data - TT_MIN(MARGIN, buffer->data - buffer->slot);
}

static char *margin_end(const trial *self, const operand *buffer)
{
    size_t end = (size_t)(buffer->data - buffer->slot) + bytes_of(self, buffer);
    return buffer->slot + TT_MIN(end + MARGIN, SLOT_BYTES);
}

static void operand_place(const trial *self, operand *buffer, tutti_dtype type, uint64_t *random)
{
    if (!buffer->slot)
        buffer->slot = guarded_allocate(SLOT_BYTES);
    buffer->type = type;
    size_t offsets[PLACE_COUNT] = {
        [PLACE_AT_END] = SLOT_BYTES - bytes_of(self, buffer),
        [PLACE_BY_ELEMENT] = random_below(random, 64) * facts_of(type)->size,
        [PLACE_BY_BYTE] = random_below(random, MARGIN),
    };
    buffer->data = buffer->slot + offsets[self->place];
    memset(margin_start(buffer), POISON, (size_t)(margin_end(self, buffer) - margin_start(buffer)));
}

static uint64_t input_element(const trial *self, int source, size_t index)
{
    tutti_dtype type = inputs[source].type;
    return self->element ? self->element(type, source, index, self->seed)
                         : data_element(DATA_HARD, type, self->seed, source, index);
}

static void input_fill(const trial *self, int source)
{
    for (size_t i = 0; i < self->count; i++)
        element_set(inputs[source].data, i, inputs[source].type, input_element(self, source, i));
}

static uint64_t expected_element(const trial *self, size_t index)
{
    if (self->scales)
        return reference_scale(self->type, element_get(inputs[0].data, index, self->type),
                               element_get(inputs[1].data, 0, self->type));
    uint64_t accumulators[TRIAL_MAX_SOURCES];
    for (int s = 0; s < self->sources; s++)
        accumulators[s] =
            reference_widen(inputs[s].type, element_get(inputs[s].data, index, inputs[s].type));
    int ranks = self->sources + self->other_ranks;
    if (is_integer_average(self->type, self->op))
        return reference_mean(self->type, accumulators, self->sources, ranks);
    uint64_t combined = reference_tree(self->type, self->op, accumulators, self->sources);
    return self->partial ? combined : reference_finish(self->type, self->op, combined, ranks);
}

static void output_verify(const trial *self, const char *isa, const operand *output)
{
    for (size_t i = 0; i < self->count; i++) {
        uint64_t found = element_get(output->data, i, output->type);
        /* Until it is final, any NaN will do. */
        if (self->partial && type_is_float(self->type))
            found = reference_encode(output->type, reference_decode(output->type, found));
        if (found != expected[i])
            FAIL("%s: %s of %d x %zu %s, seed %" PRIu64 ": element %zu is 0x%" PRIx64
                 ", not 0x%" PRIx64,
                 isa, self->scales ? "scale" : tutti_op_name(self->op), self->sources, self->count,
                 facts_of(self->type)->name, self->seed, i, found, expected[i]);
    }
    for (const char *at = margin_start(output); at < output->data; at++)
        CHECK(*at == (char)POISON);
    for (const char *at = output->data + bytes_of(self, output); at < margin_end(self, output);
         at++)
        CHECK(*at == (char)POISON);
}

static void call(const trial *self, const tt_arithmetic *isa, void *const *destinations)
{
    const void *sources[TRIAL_MAX_SOURCES];
    for (int s = 0; s < self->sources; s++)
        sources[s] = inputs[s].data;
    tt_combination combination = {.type = self->type,
                                  .op = self->op,
                                  .ranks = self->sources + self->other_ranks,
                                  .source_count = self->sources,
                                  .destination_count = 1 + self->other_destinations,
                                  .sources = sources,
                                  .destinations = destinations,
                                  .wide = self->mixed || self->seed % 2 ? wide : NULL,
                                  .final = !self->partial,
                                  .streaming = self->streaming};
    if (self->around)
        self->around(true);
    if (self->scales)
        isa->scale(destinations[0], inputs[0].data, inputs[1].data, self->type, self->count);
    else
        isa->combine(&combination, self->count);
    if (self->around)
        self->around(false);
}

static void run_on(const trial *self, const tt_arithmetic *isa)
{
    tutti_dtype type = self->partial ? facts_of(self->type)->accumulator : self->type;
    uint64_t random = self->seed;
    const operand *used[TRIAL_MAX_DESTINATIONS] = {NULL};
    void *destinations[TRIAL_MAX_DESTINATIONS] = {NULL};
    int first_shared = self->scales ? 0 : (int)random_below(&random, (size_t)self->sources);
    for (int d = 0; d <= self->other_destinations; d++) {
        operand_place(self, &outputs[d], type, &random);
        const operand *shared = &inputs[(first_shared + d) % self->sources];
        used[d] = self->in_place && shared->type == type ? shared : &outputs[d];
        destinations[d] = used[d]->data;
    }
    call(self, isa, destinations);
    for (int d = 0; d <= self->other_destinations; d++)
        output_verify(self, isa->name, used[d]);
    for (int d = 0; d <= self->other_destinations; d++)
        if (used[d] != &outputs[d])
            input_fill(self, (int)(used[d] - inputs));
}

void trial_run(const trial *self)
{
    CHECK(self->sources <= TRIAL_MAX_SOURCES && self->count <= TRIAL_MAX_COUNT);
    uint64_t random = ~self->seed;
    for (int s = 0; s < self->sources; s++) {
        wide[s] = self->mixed && (self->element || random_one_in(&random, 2));
        operand_place(self, &inputs[s], wide[s] ? facts_of(self->type)->accumulator : self->type,
                      &random);
        input_fill(self, s);
    }
    for (size_t i = 0; i < self->count; i++) {
        tutti_dtype accumulator = facts_of(self->type)->accumulator;
        expected[i] = expected_element(self, i);
        if (self->partial && type_is_float(self->type))
            expected[i] = reference_encode(accumulator, reference_decode(accumulator, expected[i]));
    }
    for (const tt_arithmetic *const *isa = available_isas(); *isa; isa++)
        run_on(self, *isa);
}

trial trial_draw(uint64_t *random, tutti_dtype type, tutti_op op, int sources, size_t count)
{
    trial drawn = {type, op, sources, count, .seed = random_next(random)};
    drawn.other_destinations = (int)random_below(random, TRIAL_MAX_DESTINATIONS);
    drawn.other_ranks = random_one_in(random, 2) ? (int)random_below(random, 300) : 0;
    /* The partial sums of an integer average fit no type here: averages.c tests them. */
    drawn.partial = random_one_in(random, 5) && !is_integer_average(type, op);
    drawn.mixed = random_one_in(random, 5) && !is_integer_average(type, op);
    drawn.streaming = random_one_in(random, 2);
    drawn.in_place = random_one_in(random, 2);
    drawn.place = random_below(random, PLACE_COUNT);
    return drawn;
}
