/* Which message each receive gets, and that its bytes arrive. */
#include "support/ranks.h"
#include "tagged/messages.h"

/* Around the limits of a cell, an eager message, a slot and a frame. */
static const size_t sizes[] = {0,     1,     24,    25,    48,    49,     4072,   4096,      8200,
                               32744, 32768, 32769, 65536, 65537, 262144, 262145, LONG_BYTES};
#define SIZES ((int)COUNT_OF(sizes))

static void barrier(const rank_context *self)
{
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
}

/* To every rank, this one too, with the receives in the opposite order. */
static void every_size(const rank_context *self, bool receives_first)
{
    for (int step = 0; step < self->size; step++) {
        int to = (self->rank + step) % self->size;
        int from = (self->rank + self->size - step) % self->size;
        message sent[SIZES];
        message received[SIZES];
        for (int turn = 0; turn < 2; turn++) {
            for (int i = 0; i < SIZES; i++) {
                int back = SIZES - 1 - i;
                if (turn == receives_first)
                    send_begin(&sent[i], self->comm, sizes[i], to, i, (unsigned)(i + self->rank));
                else
                    receive_begin(&received[back], self->comm, sizes[back] + i % 2, from, back);
            }
            barrier(self);
        }
        for (int i = 0; i < SIZES; i++) {
            receive_end(&received[i], sizes[i], from, i, (unsigned)(i + from));
            CHECK_OK(message_end(&sent[i]));
        }
    }
}

/* Short and long ones travel differently. */
static void one_tag_keeps_its_order(const rank_context *self)
{
    enum { COUNT = 60 };
    message all[COUNT];
    for (int i = 0; i < COUNT && self->rank < 2; i++) {
        if (self->rank == 0)
            send_begin(&all[i], self->comm, i % 3 ? 100 : 100000, 1, 5, (unsigned)i);
        else
            receive_begin(&all[i], self->comm, 100000, i % 2 ? 0 : TUTTI_ANY_SOURCE,
                          i % 4 < 2 ? 5 : TUTTI_ANY_TAG);
    }
    for (int i = COUNT; i-- > 0 && self->rank < 2;) {
        if (self->rank == 0)
            CHECK_OK(message_end(&all[i]));
        else
            receive_end(&all[i], i % 3 ? 100 : 100000, 0, 5, (unsigned)i);
    }
}

static void any_source_and_tag(const rank_context *self)
{
    enum { EACH = 50, RESERVED = -7 };
    if (self->rank > 0) {
        CHECK_OK(send_now(self->comm, 3, 0, RESERVED, 1));
        for (int tag = 0; tag < EACH; tag++)
            CHECK_OK(send_now(self->comm, 1000 * (size_t)tag, 0, tag, (unsigned)self->rank));
        return;
    }
    int next[RANKS_LIMIT] = {0};
    for (int i = 0; i < EACH * (self->size - 1); i++) {
        message got = {0};
        CHECK_OK(tutti_irecv_alloc(self->comm, (void **)&got.data, TUTTI_ANY_SOURCE, TUTTI_ANY_TAG,
                                   &got.envelope, &got.request));
        CHECK_OK(tutti_wait(got.request));
        CHECK(got.envelope.tag == next[got.envelope.source]++);
        CHECK(got.envelope.bytes == 1000 * (size_t)got.envelope.tag);
        CHECK(!got.data == !got.envelope.bytes);
        for (size_t at = 0; at < got.envelope.bytes; at++)
            CHECK(got.data[at] == byte_of((unsigned)got.envelope.source, at));
        free(got.data);
    }
    for (int rank = 1; rank < self->size; rank++)
        receive_now(self->comm, 3, rank, RESERVED, 1);
}

/* With a search through a list, these would take minutes. */
static void many_pending(const rank_context *self)
{
    int count = UNDER_SANITIZER ? 5000 : 100000;
    int *values = calloc((size_t)count, sizeof *values);
    tutti_request **requests = calloc((size_t)count, sizeof(tutti_request *));
    CHECK(values && requests);
    for (int i = 0; i < count && self->rank < 2; i++) {
        int back = count - 1 - i;
        if (self->rank == 0)
            values[i] = i;
        CHECK_OK(self->rank == 0
                     ? tutti_isend(self->comm, &values[i], 1, TUTTI_I32, 1, i, &requests[i])
                     : tutti_irecv(self->comm, &values[back], 1, TUTTI_I32, 0, back, NULL,
                                   &requests[back]));
    }
    for (int i = 0; i < count && self->rank < 2; i++) {
        CHECK_OK(tutti_wait(requests[i]));
        CHECK(values[i] == i);
    }
    free(requests);
    free(values);
}

/* Rank 1 keeps its lane empty, since it has a receive pending, but matches nothing. */
static void unexpected_messages_are_bounded(const rank_context *self)
{
    enum { BYTES = 2000, MOST = (1 << 20) / BYTES };
    message pending;
    int sent = 0;
    if (self->rank == 1)
        receive_begin(&pending, self->comm, 1, 0, 2);
    while (self->rank == 0) {
        send_begin(&pending, self->comm, BYTES, 1, 1, (unsigned)sent++);
        tutti_wait_options options = {sizeof options, .limit = 0.3};
        if (tutti_wait_with(pending.request, &options) == TUTTI_IN_PROGRESS)
            break;
        CHECK_OK(message_end(&pending));
        CHECK(sent <= MOST);
    }
    CHECK_OK(tutti_broadcast(self->comm, &sent, &sent, 1, TUTTI_I32, 0, TUTTI_HOST));
    if (self->rank == 0) {
        CHECK_OK(message_end(&pending));
        CHECK_OK(send_now(self->comm, 1, 1, 2, 9));
    } else if (self->rank == 1) {
        for (int i = 0; i < sent; i++)
            receive_now(self->comm, BYTES, 0, 1, (unsigned)i);
        receive_end(&pending, 1, 0, 2, 9);
    }
}

/* Both send first, for far more than the eager budget, which works only if credit returns. */
static void eager_credit_returns(const rank_context *self)
{
    for (unsigned i = 0; i < 1500 && self->rank < 2; i++) {
        CHECK_OK(send_now(self->comm, 2000, 1 - self->rank, 0, i));
        receive_now(self->comm, 2000, 1 - self->rank, 0, i);
    }
}

static void a_message_that_does_not_fit(const rank_context *self, size_t bytes)
{
    static const size_t shapes[2][2] = {{2, 3}, {3, 2}};
    message one;
    for (int round = 0; round < 4 && self->rank < 2; round++) {
        if (round == 1)
            CHECK_OK(tutti_describe_tagged(self->rank ? "int32" : "float32", NULL, 0));
        if (round == 2)
            CHECK_OK(tutti_describe_tagged("int32", shapes[self->rank], 2));
        if (self->rank == 0) {
            CHECK_OK(send_now(self->comm, bytes, 1, 0, (unsigned)round));
        } else if (round == 3) {
            receive_now(self->comm, bytes, 0, 0, 3);
        } else {
            receive_begin(&one, self->comm, bytes - (round == 0), 0, 0);
            CHECK_STATUS(tutti_wait(one.request), TUTTI_ERR_MISMATCH);
            static const char *const texts[] = {"bytes, but rank 1 wants",
                                                "bytes of float32, but rank 1 wants",
                                                "of int32 of shape (2, 3), but"};
            CHECK_CONTAINS(tutti_last_error(), texts[round]);
            CHECK(one.envelope.source == 0 && one.envelope.bytes == bytes);
            one.envelope.bytes = 0;
            check_content(&one, 0);
            free(one.data);
        }
    }
}

static void cancelling(const rank_context *self)
{
    message one;
    receive_begin(&one, self->comm, 8, TUTTI_ANY_SOURCE, 3);
    CHECK_STATUS(tutti_test(one.request), TUTTI_IN_PROGRESS);
    CHECK_OK(tutti_cancel(one.request));
    CHECK_STATUS(message_end(&one), TUTTI_ERR_ABORTED);
    CHECK_CONTAINS(tutti_last_error(), "irecv(count=8, u8, from=any, tag=3) was cancelled");
    barrier(self);
    CHECK_OK(send_now(self->comm, 8, (self->rank + 1) % self->size, 3, 1));
    int from = (self->rank + self->size - 1) % self->size;
    receive_begin(&one, self->comm, 8, from, 3);
    while (tutti_test(one.request) == TUTTI_IN_PROGRESS)
        continue;
    CHECK_OK(tutti_cancel(one.request));
    receive_end(&one, 8, from, 3, 1);
}

static void apart_from_ordered_messages(const rank_context *self)
{
    int value = self->rank == 0;
    if (self->rank == 0) {
        CHECK_OK(send_now(self->comm, sizeof value, 1, 0, 4));
        CHECK_OK(tutti_send(self->comm, &value, 1, TUTTI_I32, 1, TUTTI_HOST));
    } else if (self->rank == 1) {
        CHECK_OK(tutti_recv(self->comm, &value, 1, TUTTI_I32, 0, TUTTI_HOST));
        CHECK(value == 1);
        receive_now(self->comm, sizeof value, 0, 0, 4);
    }
}

static void bad_arguments(const rank_context *self)
{
    tutti_comm *comm = self->comm;
    tutti_request *request;
    char byte;
#define REFUSED(call, text)                                                                        \
    do {                                                                                           \
        CHECK_STATUS(call, TUTTI_ERR_ARGUMENT);                                                    \
        CHECK_CONTAINS(tutti_last_error(), text);                                                  \
    } while (0)
    REFUSED(tutti_isend(NULL, &byte, 1, TUTTI_U8, 0, 0, &request), "comm is NULL");
    REFUSED(tutti_isend(comm, &byte, 1, TUTTI_U8, 0, 0, NULL), "request is NULL");
    REFUSED(tutti_isend(comm, NULL, 1, TUTTI_U8, 0, 0, &request), "tutti_isend: in is NULL");
    REFUSED(tutti_isend(comm, &byte, 1, (tutti_dtype)256, 0, 0, &request), "type 256");
    REFUSED(tutti_isend(comm, &byte, SIZE_MAX, TUTTI_F64, 0, 0, &request), "no memory could hold");
    REFUSED(tutti_isend(comm, &byte, 1, TUTTI_U8, TUTTI_ANY_SOURCE, 0, &request), "peer is -1");
    REFUSED(tutti_isend(comm, &byte, 1, TUTTI_U8, 0, TUTTI_ANY_TAG, &request), "tag is -1");
    REFUSED(tutti_irecv(comm, &byte, 1, TUTTI_U8, self->size, 0, NULL, &request), "the ranks are");
    REFUSED(tutti_irecv_alloc(comm, NULL, 0, 0, NULL, &request), "out is NULL");
    CHECK(!request);
    CHECK_OK(tutti_irecv(comm, &byte, 1, TUTTI_U8, 0, 77, NULL, &request));
    REFUSED(tutti_wait_with(request, &(tutti_wait_options){0}), "size must be");
    REFUSED(tutti_wait_with(request, &(tutti_wait_options){sizeof(tutti_wait_options), -1}),
            "must be seconds");
    CHECK_OK(tutti_cancel(request));
    CHECK_STATUS(tutti_wait(request), TUTTI_ERR_ABORTED);
}

static void add_up(void *context, const tutti_stat *stat)
{
    uint64_t *totals = context;
    totals[0] += strcmp(stat->name, "isend") == 0 ? stat->bytes : 0;
    totals[1] += strcmp(stat->name, "irecv") == 0 ? stat->bytes : 0;
    totals[2] += strcmp(stat->group, "sent") == 0 ? stat->bytes : 0;
}

static void statistics(const rank_context *self)
{
    message sent;
    send_begin(&sent, self->comm, 70000, (self->rank + 1) % self->size, 0, 0);
    receive_now(self->comm, 70000, (self->rank + self->size - 1) % self->size, 0, 0);
    CHECK_OK(message_end(&sent));
    uint64_t totals[3] = {0};
    CHECK_OK(tutti_stats(self->comm, add_up, totals));
    CHECK(totals[0] == 70000 && totals[1] == 70000 && totals[2] == (self->size > 1 ? 70000 : 0));
}

static void all_cases(const rank_context *self)
{
    statistics(self);
    bad_arguments(self);
    barrier(self);
    every_size(self, false);
    every_size(self, true);
    cancelling(self);
    if (self->size == 1)
        return;
    void (*const cases[])(const rank_context *) = {
        one_tag_keeps_its_order,         any_source_and_tag,   many_pending,
        unexpected_messages_are_bounded, eager_credit_returns, apart_from_ordered_messages};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        barrier(self);
        cases[i](self);
    }
    a_message_that_does_not_fit(self, 24);
    a_message_that_does_not_fit(self, 100000);
}

int main(void)
{
    ranks_run(1, AS_PROCESSES, all_cases, NULL);
    ranks_run(2, AS_THREADS, all_cases, NULL);
    ranks_run(UNDER_SANITIZER ? 3 : 4, AS_PROCESSES, all_cases, NULL);
    return 0;
}
