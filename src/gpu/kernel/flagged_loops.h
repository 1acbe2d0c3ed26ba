/* The loops for the commonest steps of the flagged protocol: copies, and the reductions of
 * tt_gpu_reduces_words from up to eight sources, with the caller's buffers aligned to 8 bytes. In
 * each iteration a thread has a word in each of two rows, and polls all its sources at once. */
#ifndef TT_GPU_KERNEL_FLAGGED_LOOPS_H
#define TT_GPU_KERNEL_FLAGGED_LOOPS_H

#include "gpu/kernel/flagged.h"
#include "gpu/kernel/operators.h"

#define WORD_BYTES 8
#define WORD_ROWS 2

/* One thread's part in moving `bytes`. */
typedef struct {
    uint32_t first; /* offset */
    uint32_t stride;
    uint32_t bytes;
} word_range;

TT_DEVICE word_range words_of(uint32_t thread, uint32_t threads, uint32_t bytes)
{
    word_range range = {thread * WORD_BYTES, threads * WORD_BYTES, bytes};
    return range;
}

typedef struct {
    uint64_t of[WORD_ROWS];
} word_rows;

TT_DEVICE word_rows load_words(const char *from, uint32_t at, word_range range)
{
    word_rows words = {{0}};
    TT_UNROLL
    for (unsigned row = 0; row < WORD_ROWS; row++, at += range.stride)
        if (at < range.bytes)
            words.of[row] = load_word(from + at, range.bytes - at);
    return words;
}

TT_DEVICE void store_word(char *to, uint32_t at, uint32_t end, uint64_t word)
{
    if (at + WORD_BYTES <= end)
        *(uint64_t *)(to + at) = word;
    TT_NO_UNROLL
    for (uint32_t i = at; i < end && at + WORD_BYTES > end; i++, word >>= 8)
        to[i] = (char)word;
}

/* To a slot, or with no flag to other memory. `words` are load_words of the first offset, which the
 * caller may have loaded early. */
TT_DEVICE void send_words(const char *from, char *to, bool flagged, uint32_t flag, word_range range,
                          word_rows words)
{
    TT_NO_UNROLL
    for (uint32_t at = range.first; at < range.bytes;) {
        word_rows next = load_words(from, at + WORD_ROWS * range.stride, range);
        TT_UNROLL
        for (unsigned row = 0; row < WORD_ROWS; row++, at += range.stride) {
            if (!flagged)
                store_word(to, at, range.bytes, words.of[row]);
            else if (at < range.bytes)
                store_line(to + 2 * at, line_of(words.of[row], flag));
        }
        words = next;
    }
}

/* Like all that follow, it is false if the call is aborted while it waits. */
TT_DEVICE bool receive_words(const char *slot, uint32_t flag, char *to, word_range range,
                             data_wait wait)
{
    TT_NO_UNROLL
    for (uint32_t at = range.first; at < range.bytes;) {
        uint32_t second = at + range.stride < range.bytes ? at + range.stride : at;
        pack lines[WORD_ROWS] = {load_line(slot + 2 * at), load_line(slot + 2 * second)};
        if (has_arrived(lines[0], flag, range.bytes - at) &&
            has_arrived(lines[1], flag, range.bytes - second)) {
            TT_UNROLL
            for (unsigned row = 0; row < WORD_ROWS; row++, at += range.stride)
                store_word(to, at, range.bytes, word_of(lines[row]));
        } else if (!may_poll_again(&wait)) {
            return false;
        }
    }
    end_wait(&wait);
    return true;
}

/* A reduction's operands. All are slots, but for this rank's source and perhaps the first
 * destination. */
typedef struct {
    char *const *operands;
    const operand_info *infos;
    uint32_t sources;
    uint32_t end; /* of the destinations */
    uint32_t own; /* this rank's source */
    uint32_t divisor;
    bool has_output;
    tutti_dtype type;
    tutti_op op;
} word_reduction;

TT_DEVICE uint64_t sum_words_as(const word_reduction *s, const uint64_t *words, tutti_dtype type,
                                unsigned width)
{
    pack packs[TT_GPU_LOW_LATENCY_SOURCES];
    TT_UNROLL
    for (unsigned i = 0; i < width; i++) {
        packs[i] = minus_zeros(type);
        packs[i].lower = i <= width / 2 || i < s->sources ? words[i] : packs[i].lower;
    }
    floats total = total_of_packs(type, width, packs);
    if (s->op == TUTTI_AVG)
        total = divide_f32x8(total, (float)s->divisor);
    return repack(type, total).lower;
}

typedef struct {
    uint64_t of[TT_GPU_LOW_LATENCY_SOURCES];
} source_words;

TT_DEVICE_NOINLINE uint64_t apply_to_words(tutti_dtype type, tutti_op op, uint32_t sources,
                                           source_words words)
{
    pack_tree tree = {LOADS_IN_FLIGHT, 0, sources, 0, type, op};
    pack packs[LOADS_IN_FLIGHT];
    TT_UNROLL
    for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++) {
        packs[i].lower = words.of[i];
        packs[i].upper = 0;
    }
    reduce_rows(&tree, packs);
    return with_canonical_nans(type, packs[0]).lower;
}

TT_DEVICE uint64_t result_of_words(const word_reduction *s, const uint64_t *words, unsigned width)
{
    if (!tt_gpu_is_float_sum(s->type, s->op)) {
        source_words all;
        TT_UNROLL
        for (unsigned i = 0; i < TT_GPU_LOW_LATENCY_SOURCES; i++)
            all.of[i] = i < width ? words[i] : 0;
        return apply_to_words(s->type, s->op, s->sources, all);
    }
    if (s->type == TUTTI_F32)
        return sum_words_as(s, words, TUTTI_F32, width);
    return s->type == TUTTI_BF16 ? sum_words_as(s, words, TUTTI_BF16, width)
                                 : sum_words_as(s, words, TUTTI_F16, width);
}

/* A word of each source. Returns 1 + a source that has not arrived, or 0. */
TT_DEVICE uint32_t poll_words(const word_reduction *s, uint32_t at, uint32_t left, uint64_t *words,
                              unsigned width)
{
    pack lines[TT_GPU_LOW_LATENCY_SOURCES];
    uint64_t own = load_word(s->operands[s->own] + at, left);
    TT_UNROLL
    for (unsigned i = 0; i < width; i++) {
        lines[i].lower = lines[i].upper = 0;
        if (i != s->own && (i <= width / 2 || i < s->sources))
            lines[i] = load_line(s->operands[i] + 2 * at);
    }
    uint32_t late = 0;
    TT_UNROLL
    for (unsigned i = 0; i < width; i++) {
        words[i] = i == s->own ? own : word_of(lines[i]);
        if (i != s->own && (i <= width / 2 || i < s->sources) &&
            !has_arrived(lines[i], flag_for(s->infos[i].count), left))
            late = 1 + i;
    }
    return late;
}

/* More than half of `width` sources exist. A source's position is its rank. */
TT_DEVICE bool reduce_words_from(const word_reduction *s, word_range range, data_wait wait,
                                 unsigned width)
{
    unsigned rows = width == 2 ? WORD_ROWS : 1;
    TT_NO_UNROLL
    for (uint32_t at = range.first; at < range.bytes;) {
        uint64_t words[WORD_ROWS][TT_GPU_LOW_LATENCY_SOURCES];
        uint32_t late = 0;
        TT_UNROLL
        for (unsigned row = 0; row < rows; row++) {
            uint32_t from = at + row * range.stride < range.bytes ? at + row * range.stride : at;
            late |= poll_words(s, from, range.bytes - from, words[row], width);
        }
        wait.peer = late - 1;
        if (late && !may_poll_again(&wait))
            return false;
        TT_UNROLL
        for (unsigned row = 0; row < rows; row++) {
            if (late || at >= range.bytes)
                break;
            uint64_t result = result_of_words(s, words[row], width);
            if (s->has_output)
                store_word(s->operands[s->sources], at, range.bytes, result);
            TT_NO_UNROLL
            for (uint32_t i = s->sources + s->has_output; i < s->end; i++)
                store_line(s->operands[i] + 2 * at, line_of(result, flag_for(s->infos[i].count)));
            at += range.stride;
        }
    }
    end_wait(&wait);
    return true;
}

TT_DEVICE bool reduce_words(const word_reduction *s, word_range range, data_wait wait)
{
    if (s->sources == 2)
        return reduce_words_from(s, range, wait, 2);
    if (s->sources <= 4)
        return reduce_words_from(s, range, wait, 4);
    return reduce_words_from(s, range, wait, TT_GPU_LOW_LATENCY_SOURCES);
}

#endif
