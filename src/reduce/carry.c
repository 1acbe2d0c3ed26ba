#include "reduce/carry.h"

#include <stdalign.h>

#define TILE_BYTES 8192 /* so that the running sum stays in the nearest cache */

void tt_carry_combine(const tt_arithmetic *arithmetic, const tt_carry *carry, tutti_dtype type,
                      tutti_op op, const void *scalar, size_t count)
{
    size_t sizes[] = {tt_dtype_size(type), tt_accumulator_size(type, op)};
    int last = carry->source_count - 1;
    if (last == 0) {
        arithmetic->copy_local(carry->destination, carry->sources[0], count * sizes[0]);
        return;
    }
    alignas(TT_CACHE_LINE) char tiles[2][TILE_BYTES];
    const void *sources[2];
    bool wide[2];
    void *destination;
    tt_combination pair = {.type = type,
                           .op = op,
                           .source_count = 2,
                           .destination_count = 1,
                           .sources = sources,
                           .destinations = &destination,
                           .wide = wide};
    size_t per_tile = last == 1 && !scalar ? count : TILE_BYTES / sizes[1];
    for (size_t first = 0; first < count; first += per_tile) {
        size_t length = TT_MIN(count - first, per_tile);
        for (int i = last; i >= 0; i--) {
            int side = i == last;
            sources[side] = (const char *)carry->sources[i] + first * sizes[carry->wide[i]];
            wide[side] = carry->wide[i] || scalar;
            if (scalar && !carry->wide[i]) {
                arithmetic->scale(tiles[side], sources[side], scalar, type, length);
                sources[side] = tiles[side];
            }
            if (i == last)
                continue;
            destination = i > 0 ? tiles[1] : (char *)carry->destination + first * sizes[1];
            arithmetic->combine(&pair, length);
            sources[1] = tiles[1];
            wide[1] = true;
        }
    }
}
