#include "bootstrap/root/sessions.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/system.h"
#include "bootstrap/errors.h"
#include "bootstrap/root/marker.h"
#include "bootstrap/root/root.h"

/* Ranks that have a position and are not attached yet. Any more are told to retry. */
#define MAX_UNATTACHED 64
/* How long late ranks are told why a session failed; less than LINGER in local.c. */
#define FAULT_RETENTION (400 * TT_MILLISECOND)

typedef struct {
    int rank;
    uint64_t tree_service;
} tree_node;

typedef struct tt_session {
    LIST_ENTRY(tt_session) link;
    tt_bootstrap_id id;
    uint64_t serial;
    tt_join_request first;
    int size;
    int count;
    int unattached;
    tt_conn *tree_root;
    tt_peer_info *peers; /* after `tree`, in the same allocation */
    tt_rank_set present;
    tt_root_message outcome; /* a fault, once its type is set */
    tt_handler expiry;       /* of a failed session */
    tt_sessions *owner;
    tree_node tree[];
} session;

static tt_sessions *sessions_of(tt_endpoint *endpoint)
{
    return (tt_sessions *)endpoint;
}

static tt_bootstrap_id id_in(const tt_greeting *greeting)
{
    return (tt_bootstrap_id){greeting->id[0], greeting->id[1]};
}

/* If this fails, the next tick tries again. */
static void bind_marker(tt_sessions *sessions)
{
    tt_marker_bind(&sessions->marker, TT_MARKER_CLIENTS, sessions->name);
}

static session *find_session(const tt_sessions *sessions, tt_bootstrap_id id)
{
    session *found = LIST_FIRST(&sessions->list);
    while (found && (found->id.high != id.high || found->id.low != id.low))
        found = LIST_NEXT(found, link);
    return found;
}

static void send_and_close(tt_conn *conn, const tt_root_message *message)
{
    tt_conn_send(conn, message);
    tt_conn_close(conn);
}

static void send_and_close_all(const session *self, const tt_root_message *message)
{
    TT_EACH_CONN (conn, &self->owner->endpoint)
        if (conn->user == self)
            send_and_close(conn, message);
}

static void end_session(void *context)
{
    session *self = context;
    send_and_close_all(self, &(tt_root_message){.type = TT_ROOT_RETRY});
    tt_handler_stop(&self->expiry);
    LIST_REMOVE(self, link);
    free(self);
}

void tt_sessions_clear(tt_sessions *sessions)
{
    for (session *self = LIST_FIRST(&sessions->list), *next; self; self = next) {
        next = LIST_NEXT(self, link);
        end_session(self);
    }
    tt_descriptor_close(&sessions->marker);
}

static void fail_session(session *self, const tt_fault *fault)
{
    self->outcome = (tt_root_message){.type = TT_ROOT_FAULT, .fault = *fault};
    tt_handler_set_timer(&self->expiry, FAULT_RETENTION);
    send_and_close_all(self, &self->outcome);
    /* No other rank was waiting, so the one that aborted may start again at once. */
    if (self->count == 1 && fault->status == TUTTI_ERR_ABORTED)
        end_session(self);
}

/* Sends this thread's last error to the rank at index 0, which sends it back unless it has
 * finished. */
static void propose_fault(const session *self, tutti_status status, int culprit, int other)
{
    tt_root_message message = {.type = TT_ROOT_FAULT,
                               .fault = tt_fault_from_error(status, culprit)};
    tt_rank_set_add(&message.fault.culprits, other);
    tt_conn_send(self->tree_root, &message);
}

static session *begin(tt_sessions *sessions, tt_bootstrap_id id, tt_conn *first,
                      const tt_join_request *request)
{
    session *self =
        calloc(1, sizeof *self + request->size * (sizeof(tree_node) + sizeof(tt_peer_info)));
    if (!self || tt_random_fill(&self->serial, sizeof self->serial) != TUTTI_OK) {
        free(self);
        return NULL;
    }
    self->id = id;
    self->first = *request;
    self->size = (int)request->size;
    self->tree_root = first;
    self->peers = (tt_peer_info *)&self->tree[self->size];
    self->owner = sessions;
    self->expiry = (tt_handler){&tt_control_loop, self, .expired = end_session};
    LIST_INSERT_HEAD(&sessions->list, self, link);
    return self;
}

static tutti_status compare(const session *self, int rank, const tt_join_request *request)
{
    const tt_join_request *first = &self->first;
    int first_rank = self->tree[0].rank;
    if (request->version != first->version)
        return tt_versions_differ(rank, request->version, first_rank, first->version);
    if (request->size != first->size)
        return tt_sizes_differ(rank, (int)request->size, first_rank, self->size);
    TT_TRY(tt_settings_compare(&request->settings, rank, &first->settings, first_rank));
    if (first->settings.transport == TT_TRANSPORT_SHM &&
        request->info.machine != first->info.machine)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "TUTTI_TRANSPORT is shm, but rank %d (on %s) shares no memory with rank %d "
                       "(on %s)",
                       rank, request->info.host, first_rank, first->info.host);
    return TUTTI_OK;
}

static bool is_admissible(const session *self, int rank, const tt_join_request *request)
{
    tutti_status status = compare(self, rank, request);
    if (status != TUTTI_OK)
        propose_fault(self, status, rank, self->tree[0].rank);
    else if (tt_rank_set_has(&self->present, rank))
        propose_fault(self, tt_rank_is_taken(rank), rank, rank);
    else
        return self->unattached < MAX_UNATTACHED;
    return false;
}

static void assign_position(session *self, tt_conn *conn, const tt_join_request *request)
{
    int at = self->count++;
    self->tree[at] = (tree_node){conn->rank, request->tree_service};
    self->peers[conn->rank] = request->info;
    tt_rank_set_add(&self->present, conn->rank);
    self->unattached += at > 0;
    conn->user = self;
    tree_node parent = self->tree[(at - 1) / TT_TREE_FANOUT];
    tt_root_message message = {.type = TT_ROOT_POSITION,
                               .rank = parent.rank,
                               .position = {self->serial, (uint64_t)at, self->peers[parent.rank]}};
    message.position.parent.service = parent.tree_service;
    tt_conn_send(conn, &message);
}

static void on_join(tt_sessions *sessions, tt_conn *conn, const tt_root_message *message)
{
    const tt_join_request *request = &message->request;
    session *self = find_session(sessions, id_in(&conn->greeting));
    conn->rank = message->rank;
    if (self && self->outcome.type)
        send_and_close(conn, &self->outcome);
    else if (self ? is_admissible(self, conn->rank, request)
                  : (self = begin(sessions, id_in(&conn->greeting), conn, request)) != NULL)
        assign_position(self, conn, request);
    else
        send_and_close(conn, &(tt_root_message){.type = TT_ROOT_RETRY});
}

/* For a rank that fails before it has joined. */
static void on_early_fault(tt_sessions *sessions, tt_bootstrap_id id, const tt_fault *fault)
{
    session *self = find_session(sessions, id);
    if (!self)
        self = begin(sessions, id, NULL, &(tt_join_request){.size = 1});
    if (self && !self->outcome.type)
        fail_session(self, fault);
}

static void answer_query(const tt_sessions *sessions, tt_conn *conn)
{
    const session *self = find_session(sessions, id_in(&conn->greeting));
    tt_root_message message = {.type = TT_ROOT_PRESENT};
    if (self)
        message.present = self->present;
    send_and_close(conn, &message);
}

/* A rank that has yet to report its attachment is part of the complete tree all the same. */
static void send_table(session *self)
{
    send_and_close(self->tree_root,
                   &(tt_root_message){.type = TT_ROOT_TABLE, .table = {self->size, self->peers}});
    send_and_close_all(self, &(tt_root_message){.type = TT_ROOT_BYE});
    end_session(self);
}

static void on_message(tt_sessions *sessions, tt_conn *conn, const tt_root_message *message)
{
    session *self = conn->user;
    if (!self) {
        if (message->type == TT_ROOT_JOIN) {
            on_join(sessions, conn, message);
        } else if (message->type == TT_ROOT_FAULT) {
            on_early_fault(sessions, id_in(&conn->greeting), &message->fault);
            tt_conn_close(conn);
        } else {
            answer_query(sessions, conn);
        }
    } else if (message->type == TT_ROOT_ATTACHED && conn != self->tree_root) {
        self->unattached--;
        tt_conn_close(conn);
    } else if (message->type == TT_ROOT_READY && self->count == self->size) {
        send_table(self);
    } else if (message->type == TT_ROOT_FAULT) {
        fail_session(self, &message->fault);
    } else {
        end_session(self);
    }
}

static void ended(tt_endpoint *endpoint, tt_conn *conn, tt_dial_outcome outcome, const char *why)
{
    (void)endpoint, (void)outcome, (void)why;
    if (!conn->user)
        return;
    tt_fault fault = tt_fault_from_error(tt_rank_hung_up_in_init(conn), conn->rank);
    fail_session(conn->user, &fault);
}

static void connected(tt_endpoint *endpoint, tt_conn *conn)
{
    (void)conn;
    tt_endpoint_set_period(endpoint, TT_TICK);
    bind_marker(sessions_of(endpoint));
}

static void mismatched(tt_endpoint *endpoint, const tt_greeting *greeting, const char *why)
{
    tt_sessions *sessions = sessions_of(endpoint);
    bool greeted = (greeting->id[0] | greeting->id[1]) != 0;
    tt_bootstrap_id id = greeted ? id_in(greeting) : sessions->id;
    tutti_status status =
        greeted ? TT_FAIL(TUTTI_ERR_MISMATCH, "rank %d cannot join: %s", (int)greeting->rank, why)
                : TT_FAIL(TUTTI_ERR_SYSTEM, "a rank cannot join: %s", why);
    tt_root_message message = {.type = TT_ROOT_FAULT,
                               .fault =
                                   tt_fault_from_error(status, greeted ? (int)greeting->rank : -1)};
    const session *self = find_session(sessions, id);
    if (self && !self->outcome.type) {
        tt_conn_send(self->tree_root, &message);
    } else {
        tt_endpoint_set_period(endpoint, TT_TICK);
        on_early_fault(sessions, id, &message.fault);
        bind_marker(sessions);
    }
}

static void on_tick(tt_endpoint *endpoint, int64_t elapsed)
{
    (void)elapsed;
    tt_sessions *sessions = sessions_of(endpoint);
    /* A reply was lost, so some client would wait for ever. */
    if (endpoint->out_of_memory) {
        tt_sessions_clear(sessions);
        tt_endpoint_hang_up(endpoint, 0);
        endpoint->out_of_memory = false;
    }
    if (!LIST_EMPTY(&sessions->list) || endpoint->conns) {
        bind_marker(sessions);
    } else {
        tt_descriptor_close(&sessions->marker);
        tt_endpoint_set_period(endpoint, 0);
    }
}

static bool received(tt_endpoint *endpoint, tt_conn *conn, const unsigned char *bytes,
                     size_t length)
{
    tt_root_message message;
    bool valid = tt_decode(tt_root_message_code, bytes, length, TT_MAX_RANKS, &message);
    if (valid)
        on_message(sessions_of(endpoint), conn, &message);
    return valid;
}

static const tt_endpoint_ops ops = {
    tt_root_message_code, connected, received, ended, on_tick, mismatched};

void tt_sessions_start(tt_sessions *sessions, const tt_bootstrap_handle *handle, bool tls)
{
    *sessions =
        (tt_sessions){.endpoint = {.ops = &ops, .credentials = tt_handle_credentials(handle, tls)},
                      .id = handle->id,
                      .name = handle->root.service,
                      .marker = TT_DESCRIPTOR_CLOSED};
}
