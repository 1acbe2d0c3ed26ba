/* Memory that grows on demand and is kept, so that a repeated call allocates nothing. */
#ifndef TT_BASE_BUFFER_H
#define TT_BASE_BUFFER_H

#include <stdlib.h>

#include "base/error.h"

typedef struct {
    void *data;
    size_t capacity;
} tt_buffer;

/* Keeps the contents, also when it fails. */
static inline tutti_status tt_buffer_reserve(tt_buffer *buffer, size_t bytes, const char *purpose)
{
    if (TT_LIKELY(bytes <= buffer->capacity))
        return TUTTI_OK;
    size_t capacity = TT_MAX(bytes, 2 * buffer->capacity);
    void *data = realloc(buffer->data, capacity);
    if (!data)
        return TT_FAIL_SYSTEM("cannot allocate %zu bytes for %s", capacity, purpose);
    *buffer = (tt_buffer){data, capacity};
    return TUTTI_OK;
}

#endif
