/* Where a round's piece of each block lies. Kernels use this too. All figures are in units:
 * elements for a reduction, and bytes for data that is only moved. */
#ifndef TT_PLAN_LAYOUT_H
#define TT_PLAN_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>

#include "base/compiler.h"
#include "plan/step.h"

typedef struct {
    uint64_t offset;
    uint64_t count;
} tt_extent;

/* Either the buffers are one vector, of which each round takes the next blocks * chunk units and
 * cuts them into adjacent pieces (`split`: the kinds without parts, such as all-reduce and send);
 * or a block is one rank's part, of which each round takes the next chunk. In the second case a
 * buffer that holds a single part has only block 0, and only scratch and messages span blocks. A
 * plan may also treat its one vector as such a part. */
typedef struct {
    uint64_t count;            /* of the vector, of each part, or of the largest part */
    uint64_t chunk;            /* the longest piece; a multiple of `grain` */
    const tt_extent *parts[2]; /* variable sizes: the blocks of TT_IN and TT_OUT; else NULL */
    uint32_t blocks;
    uint32_t grain; /* split pieces start at multiples of this power of two */
    bool split;
} tt_layout;

/* At least one: an empty call still exchanges signatures. In later rounds both ends of a message
 * skip a step whose piece is empty. */
TT_SHARED_INLINE uint64_t tt_layout_rounds(const tt_layout *layout)
{
    uint64_t per_round = layout->split ? layout->chunk * layout->blocks : layout->chunk;
    return layout->count <= per_round ? 1 : TT_DIVIDE_UP(layout->count, per_round);
}

/* The length of a round's full pieces. Scratch block i starts i strides into the scratch memory,
 * counted in the plan's widest unit (the accumulator's, for a reduction). */
TT_SHARED_INLINE uint64_t tt_layout_stride(const tt_layout *layout, uint64_t round)
{
    if (!layout->split)
        return TT_MIN(layout->chunk, layout->count - round * layout->chunk);
    uint64_t left = layout->count - round * layout->chunk * layout->blocks;
    if (left >= layout->chunk * layout->blocks)
        return layout->chunk;
    uint64_t even = layout->blocks == 1 ? left : TT_DIVIDE_UP(left, layout->blocks);
    return (even + layout->grain - 1) & ~(uint64_t)(layout->grain - 1);
}

/* The round's pieces of blocks [block, block + span) of TT_IN or TT_OUT. */
TT_SHARED_INLINE tt_extent tt_layout_piece(const tt_layout *layout, uint64_t round, uint64_t stride,
                                           tt_space space, uint32_t block, uint32_t span)
{
    tt_extent piece;
    if (layout->split) {
        uint64_t start = round * layout->chunk * layout->blocks + block * stride;
        piece.offset = TT_MIN(start, layout->count);
        piece.count = TT_MIN(span * stride, layout->count - piece.offset);
    } else if (layout->parts[space]) {
        tt_extent part = layout->parts[space][block];
        uint64_t done = TT_MIN(round * layout->chunk, part.count);
        piece.offset = part.offset + done;
        piece.count = TT_MIN(stride, part.count - done);
    } else {
        piece.offset = block * layout->count + round * layout->chunk;
        piece.count = span * stride;
    }
    return piece;
}

#endif
