/* The one word that each message carries, so that no rank uses the data of another call.
 *
 * It holds 63 bits of the call's digest. If the caller has described its data (tutti_describe), the
 * top bit is set, and the description takes the place of the digest's upper 30 bits. A description
 * cannot be part of the digest, since ranks may leave out its type or its shape. */
#ifndef TT_BASE_TAG_H
#define TT_BASE_TAG_H

#include "base/types.h"

/* A description is a digest of the type's name and one of the shape. Either is 0 to match any. */
#define TT_DESCRIBED_TYPE UINT32_C(0x00000fff)
#define TT_DESCRIBED_SHAPE UINT32_C(0x3ffff000)

#define TT_TAG_DESCRIBED (UINT64_C(1) << 63)
#define TT_TAG_COMMON_BITS 33 /* of the digest, that every tag holds */
#define TT_TAG_COMMON ((UINT64_C(1) << TT_TAG_COMMON_BITS) - 1)

TT_SHARED_INLINE bool tt_fields_match(uint32_t a, uint32_t b)
{
    return a == b || a == 0 || b == 0;
}

/* If they match, `a | b` merges them. */
TT_SHARED_INLINE bool tt_descriptions_match(uint32_t a, uint32_t b)
{
    return tt_fields_match(a & TT_DESCRIBED_TYPE, b & TT_DESCRIBED_TYPE) &&
           tt_fields_match(a & TT_DESCRIBED_SHAPE, b & TT_DESCRIBED_SHAPE);
}

TT_SHARED_INLINE uint64_t tt_tag(uint64_t digest, uint32_t description)
{
    if (description == 0)
        return digest & ~TT_TAG_DESCRIBED;
    return TT_TAG_DESCRIBED | (uint64_t)description << TT_TAG_COMMON_BITS |
           (digest & TT_TAG_COMMON);
}

TT_SHARED_INLINE uint32_t tt_tag_description(uint64_t tag)
{
    return tag & TT_TAG_DESCRIBED ? (uint32_t)((tag & ~TT_TAG_DESCRIBED) >> TT_TAG_COMMON_BITS) : 0;
}

TT_SHARED_INLINE bool tt_tags_match(uint64_t a, uint64_t b)
{
    return a == b || ((a | b) & TT_TAG_DESCRIBED && ((a ^ b) & TT_TAG_COMMON) == 0 &&
                      tt_descriptions_match(tt_tag_description(a), tt_tag_description(b)));
}

/* For two matching tags: the tag with both descriptions merged. */
TT_SHARED_INLINE uint64_t tt_tags_merge(uint64_t a, uint64_t b)
{
    return tt_tag(a, tt_tag_description(a) | tt_tag_description(b));
}

/* For a message of a pairwise call: adds the size of the part that it belongs to. */
TT_SHARED_INLINE uint64_t tt_tag_add_bytes(uint64_t tag, uint64_t bytes)
{
    return tt_tag(tag + bytes, tt_tag_description(tag));
}

/* Recovers the size in the tag `seen`, assuming that it differs in nothing else from the expected
 * tag `due`, whose size is `due_bytes`. */
TT_SHARED_INLINE uint64_t tt_tag_bytes(uint64_t seen, uint64_t due, uint64_t due_bytes)
{
    uint64_t held = (seen | due) & TT_TAG_DESCRIBED ? TT_TAG_COMMON : ~TT_TAG_DESCRIBED;
    return (due_bytes + seen - due) & held;
}

#endif
