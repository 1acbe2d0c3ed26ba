/* Combinations that take several passes. Each pass covers one tile, so that all but the first find
 * their data in the nearest cache. */
#include <stdalign.h>
#include <string.h>

#include "reduce/integers.h"
#include "reduce/isa.h"

#define TILE_ELEMENTS 256
#define FAN_IN 4 /* a power of two, so that its groups are subtrees of the canonical tree */

typedef struct {
    alignas(TT_CACHE_LINE) uint64_t room[TILE_ELEMENTS];
} tile;

/* The elements [first, first + count) of a combination. */
typedef struct {
    const tt_isa_functions *isa;
    const tt_combination *whole;
    tutti_dtype accumulator;
    size_t terms; /* values of that type for each element: 2 if halves are summed, else 1 */
    size_t first;
    size_t count;
} window;

/* Calls `function` with a constant type, so that each gets a loop of its own. */
#define INTEGER_CASE(type, function, ...)                                                          \
    case type:                                                                                     \
        function(type, __VA_ARGS__);                                                               \
        break
#define WITH_INTEGER_TYPE(type, function, ...)                                                     \
    switch (type) {                                                                                \
        INTEGER_CASE(TUTTI_I8, function, __VA_ARGS__);                                             \
        INTEGER_CASE(TUTTI_U8, function, __VA_ARGS__);                                             \
        INTEGER_CASE(TUTTI_I16, function, __VA_ARGS__);                                            \
        INTEGER_CASE(TUTTI_U16, function, __VA_ARGS__);                                            \
        INTEGER_CASE(TUTTI_I32, function, __VA_ARGS__);                                            \
        INTEGER_CASE(TUTTI_U32, function, __VA_ARGS__);                                            \
        INTEGER_CASE(TUTTI_I64, function, __VA_ARGS__);                                            \
    default:                                                                                       \
        function(TUTTI_U64, __VA_ARGS__);                                                          \
    }

TT_ALWAYS_INLINE uint64_t integer_load(const void *array, size_t index, size_t size)
{
    uint64_t bits = 0;
    memcpy(&bits, (const char *)array + index * size, size);
    return bits;
}

TT_ALWAYS_INLINE void integer_store(void *array, size_t index, size_t size, uint64_t bits)
{
    memcpy((char *)array + index * size, &bits, size);
}

TT_ALWAYS_INLINE void integers_widen(tutti_dtype type, tile *to, const void *from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = integer_load(from, i, tt_dtype_size(type));
        if (tt_sums_halves(type, TUTTI_AVG)) {
            to->room[2 * i] = tt_low_half(bits);
            to->room[2 * i + 1] = tt_high_half(type, bits);
        } else {
            integer_store(to, i, tt_accumulator_size(type, TUTTI_AVG),
                          tt_integer_extend(type, bits));
        }
    }
}

/* In place: a quotient is no wider than its sum. */
TT_ALWAYS_INLINE void integers_divide(tutti_dtype type, tutti_op op, tile *sums, size_t count,
                                      uint32_t ranks)
{
    tutti_dtype wide = tt_dtype_accumulator(type, op);
    for (size_t i = 0; i < count; i++) {
        uint64_t quotient =
            tt_sums_halves(type, op)
                ? tt_halves_divide(sums->room[2 * i], sums->room[2 * i + 1], ranks)
                : tt_integer_divide(wide, integer_load(sums, i, tt_dtype_size(wide)), ranks);
        integer_store(sums, i, tt_dtype_size(type), quotient);
    }
}

static size_t window_element_size(const window *w, bool wide)
{
    return wide ? w->terms * tt_dtype_size(w->accumulator) : tt_dtype_size(w->whole->type);
}

/* A source's accumulators: where they lie, or else widened into `spare`. */
static const void *window_source(const window *w, int source, tile *spare)
{
    const tt_combination *whole = w->whole;
    size_t size = window_element_size(w, whole->wide && whole->wide[source]);
    const char *from = (const char *)whole->sources[source] + w->first * size;
    if (size == window_element_size(w, true))
        return from;
    if (tt_dtype_is_float(whole->type))
        w->isa->widen(spare, from, whole->type, w->count);
    else
        WITH_INTEGER_TYPE(whole->type, integers_widen, spare, from, w->count)
    return spare;
}

/* Combines the sources [low, high). `final` applies to floats, and leaves them unrounded. */
static void window_combine(const window *w, int low, int high, bool final, void *result)
{
    int64_t span = 1;
    while (span * FAN_IN < high - low)
        span *= FAN_IN;

    tile spares[FAN_IN];
    const void *parts[FAN_IN];
    int count = 0;
    for (int64_t from = low; from < high; from += span, count++) {
        parts[count] = &spares[count];
        if (span == 1)
            parts[count] = window_source(w, (int)from, &spares[count]);
        else
            window_combine(w, (int)from, (int)TT_MIN(from + span, high), false, &spares[count]);
    }
    tt_combination step = {
        .type = w->accumulator,
        .op = tt_dtype_is_float(w->accumulator) ? w->whole->op : TUTTI_SUM,
        .ranks = w->whole->ranks,
        .source_count = count,
        .destination_count = 1,
        .sources = parts,
        .destinations = &result,
        .final = final,
    };
    w->isa->arithmetic.combine(&step, w->count * w->terms);
}

/* From accumulators to results, in place. */
static void window_finish(const window *w, tile *result)
{
    const tt_combination *whole = w->whole;
    uint32_t ranks = (uint32_t)whole->ranks;
    if (tt_dtype_is_float(whole->type))
        w->isa->narrow(result, result, whole->type, w->count);
    else if (whole->op == TUTTI_AVG)
        WITH_INTEGER_TYPE(whole->type, integers_divide, TUTTI_AVG, result, w->count, ranks)
    else
        WITH_INTEGER_TYPE(whole->type, integers_divide, TUTTI_WRAPPING_AVG, result, w->count, ranks)
}

static void window_run(const window *w)
{
    const tt_combination *whole = w->whole;
    tile result;
    window_combine(w, 0, whole->source_count, whole->final, &result);
    if (whole->final)
        window_finish(w, &result);

    size_t size = window_element_size(w, !whole->final);
    for (int d = 0; d < whole->destination_count; d++) {
        char *to = (char *)whole->destinations[d] + w->first * size;
        if (d == 0 && whole->streaming)
            w->isa->stream(to, &result, w->count * size);
        else
            memcpy(to, &result, w->count * size);
    }
}

void tt_tiled_combine(const tt_isa_functions *isa, const tt_combination *combination, size_t count)
{
    window w = {isa, combination, tt_dtype_accumulator(combination->type, combination->op),
                tt_sums_halves(combination->type, combination->op) ? 2 : 1};
    for (w.first = 0; w.first < count; w.first += w.count) {
        w.count = TT_MIN(count - w.first, TILE_ELEMENTS / w.terms);
        window_run(&w);
    }
    if (combination->streaming)
        isa->fence();
}

static void tile_fill(tile *filled, size_t element_bytes, size_t bytes)
{
    for (size_t done = element_bytes; done < bytes; done *= 2)
        memcpy((char *)filled + done, filled, done);
}

/* A product with a tile that is full of the scalar. */
void tt_tiled_scale(const tt_isa_functions *isa, void *wide, const void *in, const void *scalar,
                    tutti_dtype type, size_t count)
{
    static const bool second_is_wide[] = {false, true};
    tile factors;
    const void *sources[] = {scalar, &factors};
    void *destination = &factors;
    tt_combination product = {.type = type,
                              .op = TUTTI_PROD,
                              .source_count = 1,
                              .destination_count = 1,
                              .sources = sources,
                              .destinations = &destination,
                              .wide = second_is_wide};
    size_t wide_size = tt_accumulator_size(type, TUTTI_PROD);
    size_t per_tile = sizeof factors / wide_size;
    isa->arithmetic.combine(&product, 1);
    tile_fill(&factors, wide_size, TT_MIN(count, per_tile) * wide_size);

    product.source_count = 2;
    for (size_t first = 0; first < count; first += per_tile) {
        sources[0] = (const char *)in + first * tt_dtype_size(type);
        destination = (char *)wide + first * wide_size;
        isa->arithmetic.combine(&product, TT_MIN(count - first, per_tile));
    }
}
