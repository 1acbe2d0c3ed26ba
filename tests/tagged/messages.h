/* Messages whose bytes tell which they are. */
#ifndef TESTS_TAGGED_MESSAGES_H
#define TESTS_TAGGED_MESSAGES_H

#include <stdlib.h>

#include "support/check.h"
#include "support/common.h"

/* Too long to be sent eagerly, and for any lane to hold. */
#define LONG_BYTES (((size_t)9 << 20) + 3)

typedef struct {
    unsigned char *data;
    size_t bytes;
    tutti_envelope envelope;
    tutti_request *request;
} message;

static inline unsigned char byte_of(unsigned seed, size_t index)
{
    return (unsigned char)((seed * 2654435761U + index * 40503U + (index >> 12)) >> 7);
}

static inline void send_begin(message *self, tutti_comm *comm, size_t bytes, int peer, int tag,
                              unsigned seed)
{
    unsigned char *data = malloc(bytes + 1);
    CHECK(data);
    for (size_t i = 0; i < bytes; i++)
        data[i] = byte_of(seed, i);
    tutti_request *request;
    CHECK_OK(tutti_isend(comm, data, bytes, TUTTI_U8, peer, tag, &request));
    *self = (message){data, bytes, .request = request};
}

static inline void receive_begin(message *self, tutti_comm *comm, size_t bytes, int peer, int tag)
{
    *self = (message){calloc(bytes + 1, 1), bytes};
    CHECK(self->data);
    CHECK_OK(
        tutti_irecv(comm, self->data, bytes, TUTTI_U8, peer, tag, &self->envelope, &self->request));
}

static inline tutti_status message_end(message *self)
{
    tutti_status status = tutti_wait(self->request);
    free(self->data);
    return status;
}

/* The rest of the buffer must be untouched. */
static inline void check_content(const message *self, unsigned seed)
{
    for (size_t i = 0; i <= self->bytes; i++)
        if (self->data[i] != (i < self->envelope.bytes ? byte_of(seed, i) : 0))
            FAIL("byte %zu of message %u, of %zu bytes, is wrong", i, seed, self->envelope.bytes);
}

static inline void receive_end(message *self, size_t bytes, int source, int tag, unsigned seed)
{
    CHECK_OK(tutti_wait(self->request));
    CHECK(self->envelope.source == source && self->envelope.tag == tag);
    CHECK(self->envelope.bytes == bytes);
    check_content(self, seed);
    free(self->data);
}

static inline tutti_status send_now(tutti_comm *comm, size_t bytes, int peer, int tag,
                                    unsigned seed)
{
    message sent;
    send_begin(&sent, comm, bytes, peer, tag, seed);
    return message_end(&sent);
}

static inline void receive_now(tutti_comm *comm, size_t bytes, int peer, int tag, unsigned seed)
{
    message received;
    receive_begin(&received, comm, bytes, peer, tag);
    receive_end(&received, bytes, peer, tag, seed);
}

#endif
