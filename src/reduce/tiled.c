/* Combinations that take several passes. Each pass covers one tile, so that all but the first find
 * their data in the nearest cache. */
#include <stdalign.h>
#include <string.h>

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
    size_t first;
    size_t count;
} window;

/* A source's accumulators: where they lie, or else widened into `spare`. */
static const void *window_source(const window *w, int source, tile *spare)
{
    const tt_combination *whole = w->whole;
    tutti_dtype type = whole->wide && whole->wide[source] ? w->accumulator : whole->type;
    const char *from = (const char *)whole->sources[source] + w->first * tt_dtype_size(type);
    if (type == w->accumulator)
        return from;
    w->isa->widen(spare, from, type, w->count);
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
    w->isa->arithmetic.combine(&step, w->count);
}

/* Works on the magnitude, so that one unsigned division rounds every type toward zero. */
static void integers_divide(tile *sums, tutti_dtype type, size_t count, int ranks)
{
    size_t size = tt_dtype_size(type);
    bool is_signed = tt_is_signed_integer(type);
    uint64_t mask = UINT64_MAX >> (64 - 8 * size);
    size_t per_word = sizeof(uint64_t) / size;
    for (size_t word = 0; word * per_word < count; word++) {
        uint64_t quotients = 0;
        for (size_t i = 0; i < TT_MIN(per_word, count - word * per_word); i++) {
            uint64_t sum = sums->room[word] >> (8 * size * i) & mask;
            uint64_t quotient = is_signed && sum > mask / 2 ? -((-sum & mask) / (unsigned)ranks)
                                                            : sum / (unsigned)ranks;
            quotients |= (quotient & mask) << (8 * size * i);
        }
        sums->room[word] = quotients;
    }
}

static void window_run(const window *w)
{
    const tt_combination *whole = w->whole;
    tile result;
    window_combine(w, 0, whole->source_count, whole->final, &result);
    if (whole->final && tt_dtype_is_float(whole->type))
        w->isa->narrow(&result, &result, whole->type, w->count);
    else if (whole->final)
        integers_divide(&result, whole->type, w->count, whole->ranks);

    size_t size = tt_dtype_size(whole->final ? whole->type : w->accumulator);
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
    window w = {isa, combination, tt_dtype_accumulator(combination->type)};
    for (w.first = 0; w.first < count; w.first += w.count) {
        w.count = TT_MIN(count - w.first, TILE_ELEMENTS);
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
    size_t wide_size = tt_dtype_size(tt_dtype_accumulator(type));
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
