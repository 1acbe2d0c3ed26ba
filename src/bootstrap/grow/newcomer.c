#include "bootstrap/grow/newcomer.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "base/log.h"
#include "bootstrap/bootstrap.h"
#include "bootstrap/grow/dials.h"

#define POLL_MS 10
/* A grant follows its query at once, unless the rank that asked has been stopped. */
#define GRANT_TIMEOUT (10 * TT_SECOND)
/* So does a query its connection, on one machine. A stopped rank must not keep the others out. */
#define QUERY_TIMEOUT TT_SECOND

/* A connection to a rank, which may be about to ask. */
typedef struct {
    tt_link link;
    tt_admission_query query;
} caller;

/* One wait for a query. */
typedef struct {
    tt_newcomer *newcomer;
    tt_descriptor marker;
    tt_descriptor listener;
    int64_t accepted_at; /* the first caller, by the newcomer's deadline */
    tt_job_dials *dials;
    int count;
    caller callers[1 + TT_MAX_JOB_DIALS]; /* the first is of this machine */
} search;

static void describe_wait(const tt_newcomer *self, const search *seeking, tt_text *text)
{
    tt_text_add(text, "this process has waited %.1f s to join a job: ",
                (double)self->deadline.waited / TT_SECOND);
    bool is_connected = !seeking;
    for (int i = 0; seeking && i < seeking->count; i++)
        is_connected |= tt_link_descriptor(&seeking->callers[i].link) >= 0;
    if (is_connected) {
        tt_text_add(text, "it has reached the job, whose ranks have not admitted it in tutti_grow");
        return;
    }
    tt_text_add(text, "none on this machine has admitted it in tutti_grow");
    tt_job_dials_describe(seeking->dials, text);
}

static tutti_status check_wait(tt_newcomer *self, const search *seeking)
{
    if (atomic_load(self->aborted))
        return TT_FAIL(TUTTI_ERR_ABORTED, "the wait to join a job was aborted");
    int64_t timeout = tt_attributes_timeout(self->attributes);
    self->deadline.timeout = timeout ? timeout : TT_INIT_TIMEOUT;
    tt_deadline_update(&self->deadline);
    bool has_expired = tt_deadline_has_expired(&self->deadline);
    if (!has_expired && !tt_deadline_take_warning(&self->deadline))
        return TUTTI_OK;
    char buffer[TT_ERROR_BYTES];
    tt_text text = tt_text_start(buffer, sizeof buffer);
    describe_wait(self, seeking, &text);
    if (has_expired)
        return TT_FAIL(TUTTI_ERR_TIMEOUT, "%s", buffer);
    tt_log(TT_LOG_WARN, -1, "%s%s", tt_attributes_prefix(self->attributes).text, buffer);
    return TUTTI_OK;
}

/* Leaves the socket closed if another process has the address. */
static tutti_status try_to_bind(tt_descriptor *socket, int type, tt_unix_address address)
{
    TT_TRY(tt_unix_open(socket, type));
    if (tt_unix_bind(socket, &address) && (type == SOCK_DGRAM || listen(socket->number, 0) == 0))
        return TUTTI_OK;
    tt_descriptor_close(socket);
    return errno == EADDRINUSE ? TUTTI_OK : TT_FAIL_SYSTEM("cannot bind a socket to join a job");
}

/* One newcomer holds the marker for all, so the others keep trying to take it over. */
static tutti_status announce(search *self)
{
    const tt_job *job = &self->newcomer->location->job;
    for (int index = 0; index < TT_NEWCOMER_SOCKETS && self->listener.number < 0; index++)
        TT_TRY(try_to_bind(&self->listener, SOCK_STREAM, tt_job_newcomer_socket(job, index)));
    if (self->listener.number >= 0 && self->marker.number < 0)
        TT_TRY(try_to_bind(&self->marker, SOCK_DGRAM, tt_job_marker(job)));
    return TUTTI_OK;
}

static tutti_status make_connections(search *self)
{
    TT_TRY(announce(self));
    tt_link *local = &self->callers[0].link;
    int64_t now = self->newcomer->deadline.waited;
    if (local->local.number >= 0 && now - self->accepted_at >= QUERY_TIMEOUT)
        tt_link_close(local);
    if (local->local.number < 0)
        self->accepted_at = now;
    if (local->local.number < 0 && self->listener.number >= 0 &&
        tt_descriptor_accept(&local->local, self->listener.number, NULL, 0) &&
        !tt_unix_peer_is_trusted(local->local.number, NULL))
        tt_link_close(local);
    for (int i = 1; i < self->count; i++)
        if (!self->callers[i].link.remote)
            TT_TRY(tt_job_dials_poll(self->dials, i - 1, &self->callers[i].link.remote));
    return TUTTI_OK;
}

/* A process that cannot take part fails by itself, and does not disturb the job. */
static tutti_status check_query(const tt_newcomer *self, const tt_admission_query *query)
{
    if (query->proof != tt_link_proof(&self->location->job, TT_PROOF_OF_RANK))
        return TT_FAIL(TUTTI_ERR_MISMATCH,
                       "this process cannot join the job: its secret is not the job's; "
                       "TUTTI_SECRET is %s here, and must be the same on all ranks",
                       tt_secret_from_environment(&(tt_secret){{0}}) ? "set" : "not set");
    if (!tt_settings_are_valid(&query->settings))
        return TT_FAIL(TUTTI_ERR_MISMATCH, "this process cannot read the job's settings");
    return tt_settings_compare(self->settings, query->size, &query->settings, query->rank);
}

/* Sets `asker` to the first that has sent its query. */
static tutti_status receive_queries(search *self, caller **asker)
{
    for (caller *which = self->callers; which < self->callers + self->count; which++) {
        if (tt_link_descriptor(&which->link) < 0)
            continue;
        tt_link_state state = tt_link_receive(&which->link, &which->query, sizeof which->query);
        uint64_t version = which->query.version;
        if ((state == TT_LINK_RECEIVED || which->link.received >= sizeof version) &&
            version != TUTTI_VERSION)
            return TT_FAIL(TUTTI_ERR_MISMATCH,
                           "this process cannot join the job: its library's version is %d, but the "
                           "job's is %d",
                           TUTTI_VERSION, (int)version);
        if (state == TT_LINK_ENDED)
            tt_link_close(&which->link);
        if (state == TT_LINK_RECEIVED) {
            *asker = which;
            return check_query(self->newcomer, &which->query);
        }
    }
    return TUTTI_OK;
}

static void await_event(const search *self)
{
    struct pollfd sources[TT_COUNT_OF(self->callers)] = {{-1}};
    for (int i = 0; i < self->count; i++)
        sources[i] = (struct pollfd){tt_link_descriptor(&self->callers[i].link), POLLIN, 0};
    if (sources[0].fd < 0)
        sources[0].fd = self->listener.number;
    poll(sources, (nfds_t)self->count, POLL_MS);
}

static tutti_status await_query(search *self, caller **asker)
{
    for (;;) {
        TT_TRY(check_wait(self->newcomer, self));
        TT_TRY(make_connections(self));
        TT_TRY(receive_queries(self, asker));
        if (*asker)
            return TUTTI_OK;
        await_event(self);
    }
}

/* Leaves the connection of the first rank that asks in `link`. The others find theirs closed. */
static tutti_status find_asker(tt_newcomer *newcomer)
{
    search *self = malloc(sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    *self = (search){newcomer, TT_DESCRIPTOR_CLOSED, TT_DESCRIPTOR_CLOSED};
    tutti_status status =
        tt_job_dials_create(newcomer->location, newcomer->settings->tls, &self->dials);
    if (status == TUTTI_OK) {
        self->count = 1 + tt_job_dials_count(self->dials);
        for (int i = 0; i < self->count; i++)
            self->callers[i].link = TT_LINK_CLOSED;
        caller *asker = NULL;
        status = await_query(self, &asker);
        if (status == TUTTI_OK)
            tt_link_move(&asker->link, &newcomer->link);
        tt_job_dials_destroy(self->dials);
    }
    tt_descriptor_close(&self->marker);
    tt_descriptor_close(&self->listener);
    for (int i = 0; i < self->count; i++)
        tt_link_close(&self->callers[i].link);
    free(self);
    return status;
}

static bool is_valid(const tt_admission_grant *grant)
{
    return grant->parent_size > 0 && grant->rank >= grant->parent_size &&
           grant->rank < grant->size && grant->size <= TT_MAX_RANKS &&
           grant->parent_world_size >= 0 && grant->parent_world_size <= TT_MAX_RANKS;
}

tutti_status tt_newcomer_await_grant(tt_newcomer *newcomer, tt_admission_grant *grant)
{
    tt_link *link = &newcomer->link;
    tt_admission_reply reply = {tt_link_proof(&newcomer->location->job, TT_PROOF_OF_NEWCOMER),
                                tt_machine_salt() != 0};
    for (;; tt_link_close(link)) {
        TT_TRY(find_asker(newcomer));
        tt_link_send(link, &reply, sizeof reply);
        tt_deadline deadline = tt_deadline_start(GRANT_TIMEOUT, 0);
        tt_link_state state;
        while ((state = tt_link_receive(link, grant, sizeof *grant)) == TT_LINK_PENDING &&
               tt_deadline_update(&deadline) < GRANT_TIMEOUT) {
            TT_TRY(check_wait(newcomer, NULL));
            poll(&(struct pollfd){tt_link_descriptor(link), POLLIN, 0}, 1, POLL_MS);
        }
        if (state == TT_LINK_RECEIVED && is_valid(grant))
            return TUTTI_OK;
    }
}
