#include "control/codec.h"

void tt_code_bytes(tt_codec *codec, void *field, size_t bytes)
{
    tt_code_require(codec, codec->at + bytes <= codec->length);
    if (codec->to)
        memcpy(codec->to + codec->at, field, bytes);
    else if (codec->from && codec->valid)
        memcpy(field, codec->from + codec->at, bytes);
    else if (codec->from)
        memset(field, 0, bytes);
    codec->at += bytes;
}

size_t tt_code_count(tt_codec *codec, size_t count, size_t most)
{
    uint32_t sent = (uint32_t)count;
    TT_CODE(codec, sent);
    tt_code_require(codec, sent <= most);
    return codec->valid ? sent : 0;
}

void tt_code_rank_set(tt_codec *codec, tt_rank_set *set)
{
    size_t words = codec->from ? 0 : TT_COUNT_OF(set->words);
    while (words > 0 && set->words[words - 1] == 0)
        words--;
    words = tt_code_count(codec, words, TT_COUNT_OF(set->words));
    if (codec->from)
        memset(set, 0, sizeof *set);
    tt_code_bytes(codec, set->words, words * sizeof *set->words);
    tt_code_require(codec, tt_rank_set_next(set, codec->ranks) < 0);
}

void tt_code_fault(tt_codec *codec, tt_fault *fault)
{
    TT_CODE(codec, fault->status);
    tt_code_require(codec,
                    fault->status > TUTTI_IN_PROGRESS && fault->status <= TUTTI_ERR_UNSUPPORTED);
    tt_code_rank_set(codec, &fault->culprits);
    size_t length =
        tt_code_count(codec, codec->from ? 0 : strlen(fault->message), TT_ERROR_BYTES - 1);
    tt_code_bytes(codec, fault->message, length);
    if (codec->from)
        fault->message[length] = '\0';
}

size_t tt_encode(tt_code_fn *code, const void *message, unsigned char *bytes)
{
    tt_codec codec = {.ranks = TT_MAX_RANKS, .valid = true};
    codec.to = bytes;
    code(&codec, (void *)message);
    return codec.at;
}

bool tt_decode(tt_code_fn *code, const unsigned char *bytes, size_t length, int ranks,
               void *message)
{
    tt_codec codec = {.from = bytes, .length = length, .ranks = ranks, .valid = true};
    code(&codec, message);
    return codec.valid && codec.at == length;
}
