/* The public names of enum values. */
#include "base/types.h"

#define NAME_OF(names, value) ((unsigned)(value) < TT_COUNT_OF(names) ? (names)[value] : NULL)

const char *tutti_status_name(tutti_status status)
{
    static const char *const names[] = {"OK",        "IN_PROGRESS", "ARGUMENT", "MISMATCH",
                                        "PEER_LOST", "TIMEOUT",     "ABORTED",  "SYSTEM",
                                        "DEVICE",    "UNSUPPORTED"};
    return NAME_OF(names, status);
}

const char *tutti_dtype_name(tutti_dtype type)
{
    static const char *const names[] = {"i8",  "u8",  "i16",  "u16", "i32", "u32",    "i64",
                                        "u64", "f16", "bf16", "f32", "f64", "f8e4m3", "f8e5m2"};
    return NAME_OF(names, type);
}

const char *tutti_op_name(tutti_op op)
{
    static const char *const names[] = {"sum",  "prod", "min",  "max",         "avg",
                                        "band", "bor",  "bxor", "wrapping_avg"};
    return NAME_OF(names, op);
}

size_t tutti_dtype_size(tutti_dtype type)
{
    return (unsigned)type < TT_DTYPE_COUNT ? tt_dtype_size(type) : 0;
}

int tutti_version(void)
{
    return TUTTI_VERSION;
}
