/* Encodes and decodes control messages with one description of each. Both ends run one version on
 * little-endian processors, so fields travel as they lie in memory. */
#ifndef TT_CONTROL_CODEC_H
#define TT_CONTROL_CODEC_H

#include "control/state.h"

typedef struct {
    unsigned char *to;         /* NULL when decoding or measuring */
    const unsigned char *from; /* NULL unless decoding; only then is the message written to */
    size_t length;
    size_t at;
    int ranks; /* a message about any other rank is invalid */
    bool valid;
} tt_codec;

/* Passes each field of a message to the functions below. */
typedef void tt_code_fn(tt_codec *codec, void *message);

/* Returns the length. With `bytes` NULL, that is all it does. */
size_t tt_encode(tt_code_fn *code, const void *message, unsigned char *bytes);

/* False unless `bytes` is a message whose fields are all in range for a job of `ranks`. */
bool tt_decode(tt_code_fn *code, const unsigned char *bytes, size_t length, int ranks,
               void *message);

/* A decoded message is invalid unless the condition holds. */
static inline void tt_code_require(tt_codec *codec, bool condition)
{
    codec->valid &= condition || !codec->from;
}

void tt_code_bytes(tt_codec *codec, void *field, size_t bytes);
#define TT_CODE(codec, field) tt_code_bytes(codec, &(field), sizeof(field))

/* Returns the count, which is at most `most` whatever was sent. */
size_t tt_code_count(tt_codec *codec, size_t count, size_t most);

void tt_code_rank_set(tt_codec *codec, tt_rank_set *set);
void tt_code_fault(tt_codec *codec, tt_fault *fault);

#endif
