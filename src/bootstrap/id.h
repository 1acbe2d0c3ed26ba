/* What the bytes of a tutti_id hold. */
#ifndef TT_BOOTSTRAP_ID_H
#define TT_BOOTSTRAP_ID_H

#include "bootstrap/handle.h"

/* They say which function made it, and have no closing zero. */
#define TT_MAGIC_OF_ID "tutti id"
#define TT_MAGIC_OF_JOB "tutti jb"

typedef struct {
    char magic[8];
    tt_bootstrap_id id;
    tt_secret secret;
    uint8_t spare_ports;
    uint8_t loopback_only;
    uint8_t needs_key;
    unsigned char root[85];
} tt_id_fields;

_Static_assert(sizeof(tt_id_fields) == sizeof(tutti_id), "an id is its fields");

static inline bool tt_id_is_of_job(const tutti_id *id)
{
    return memcmp(id->bytes, TT_MAGIC_OF_JOB, sizeof TT_MAGIC_OF_JOB - 1) == 0;
}

#endif
