/* Buffers for send and receive whose contents say who sent them, to whom, and as which message. */
#ifndef TESTS_SUPPORT_MESSAGES_H
#define TESTS_SUPPORT_MESSAGES_H

#include "support/common.h"

typedef struct {
    int from;
    int to;
    int number;
    size_t bytes;
    unsigned char *data;
} message;

#define MESSAGE_CANARY 0xa5

static inline unsigned char message_byte(const message *self, size_t at)
{
    return (unsigned char)(at % 251 + (size_t)(self->from * 31 + self->to * 7 + self->number * 3));
}

static inline message message_send(tutti_comm *comm, int to, int number, size_t bytes)
{
    message self = {tutti_rank(comm), to, number, bytes, malloc(bytes + 1)};
    CHECK(self.data);
    for (size_t at = 0; at < bytes; at++)
        self.data[at] = message_byte(&self, at);
    self.data[bytes] = MESSAGE_CANARY;
    CHECK_OK(tutti_send(comm, bytes ? self.data : NULL, bytes, TUTTI_U8, to, TUTTI_HOST));
    return self;
}

static inline message message_receive(tutti_comm *comm, int from, int number, size_t bytes)
{
    message self = {from, tutti_rank(comm), number, bytes, malloc(bytes + 1)};
    CHECK(self.data);
    memset(self.data, MESSAGE_CANARY, bytes + 1);
    CHECK_OK(tutti_recv(comm, bytes ? self.data : NULL, bytes, TUTTI_I8, from, TUTTI_HOST));
    return self;
}

/* Verifies and frees, on either side. */
static inline void message_finish(message self)
{
    for (size_t at = 0; at < self.bytes; at++)
        if (self.data[at] != message_byte(&self, at))
            FAIL("message %d from rank %d to rank %d: byte %zu of %zu is wrong", self.number,
                 self.from, self.to, at, self.bytes);
    CHECK(self.data[self.bytes] == MESSAGE_CANARY);
    free(self.data);
}

#endif
