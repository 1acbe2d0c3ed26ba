#include "bootstrap/root/sessions.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/system.h"
#include "bootstrap/errors.h"
#include "bootstrap/root/beacon.h"
#include "bootstrap/root/root.h"

/* Ranks that have a position and have yet to take it. Any more are told to come back. */
#define MAX_UNATTACHED 64
/* How long latecomers are told why a meeting failed; less than its ranks linger. */
#define MEMORY (400 * TT_MILLISECOND)

typedef struct {
    int rank;
    uint64_t tree_service;
} tree_node;

typedef struct tt_session {
    struct tt_session *next;
    tt_bootstrap_id venue;
    uint64_t serial;
    tt_join_request first;
    int size;
    int count;
    int unattached;
    tt_conn *root;
    tree_node *tree;
    tt_peer_info *peers;
    tt_rank_set present;
    tt_root_message outcome; /* a fault, once its type is set */
    int64_t forget_in;
} session;

static tt_register *register_of(tt_endpoint *endpoint)
{
    return (tt_register *)endpoint;
}

static tt_bootstrap_id id_in(const tt_greeting *greeting)
{
    return (tt_bootstrap_id){greeting->id[0], greeting->id[1]};
}

/* If this fails, the next tick tries again. */
static void bind_beacon(tt_register *book)
{
    tt_beacon_bind(&book->beacon, TT_BEACON_CALLERS, book->name);
}

static session *find_session(const tt_register *book, tt_bootstrap_id venue)
{
    session *found = book->sessions;
    while (found && (found->venue.high != venue.high || found->venue.low != venue.low))
        found = found->next;
    return found;
}

static void dismiss(tt_conn *conn, const tt_root_message *last_word)
{
    tt_conn_send(conn, last_word);
    tt_conn_close(conn);
}

static void dismiss_all(tt_register *book, const session *meeting, const tt_root_message *last_word)
{
    TT_EACH_CONN (conn, &book->endpoint)
        if (conn->user == meeting)
            dismiss(conn, last_word);
}

static void forget(tt_register *book, session *meeting)
{
    dismiss_all(book, meeting, &(tt_root_message){.type = TT_ROOT_RETRY});
    session **link = &book->sessions;
    while (*link != meeting)
        link = &(*link)->next;
    *link = meeting->next;
    free(meeting->tree);
    free(meeting->peers);
    free(meeting);
}

void tt_register_clear(tt_register *book)
{
    while (book->sessions)
        forget(book, book->sessions);
    tt_descriptor_close(&book->beacon);
}

static void settle(tt_register *book, session *meeting, const tt_fault *fault)
{
    meeting->outcome = (tt_root_message){.type = TT_ROOT_FAULT, .fault = *fault};
    meeting->forget_in = MEMORY;
    dismiss_all(book, meeting, &meeting->outcome);
    /* Nobody else has been waiting, so the rank may just as well start over. */
    if (meeting->count == 1 && fault->status == TUTTI_ERR_ABORTED)
        forget(book, meeting);
}

/* This thread's last error. If the root agrees, it sends the fault back. */
static void object(const session *meeting, tutti_status status, int culprit, int other)
{
    tt_root_message message = {.type = TT_ROOT_FAULT,
                               .fault = tt_fault_from_error(status, culprit)};
    tt_rank_set_add(&message.fault.culprits, other);
    tt_conn_send(meeting->root, &message);
}

static session *begin(tt_register *book, tt_bootstrap_id venue, tt_conn *root,
                      const tt_join_request *request)
{
    session *meeting = calloc(1, sizeof *meeting);
    tree_node *tree = calloc(request->size, sizeof *tree);
    tt_peer_info *peers = calloc(request->size, sizeof *peers);
    if (!meeting || !tree || !peers ||
        tt_random_fill(&meeting->serial, sizeof meeting->serial) != TUTTI_OK) {
        free(meeting);
        free(tree);
        free(peers);
        return NULL;
    }
    meeting->venue = venue;
    meeting->first = *request;
    meeting->size = (int)request->size;
    meeting->root = root;
    meeting->tree = tree;
    meeting->peers = peers;
    meeting->next = book->sessions;
    book->sessions = meeting;
    return meeting;
}

static tutti_status compare(const session *meeting, int rank, const tt_join_request *request)
{
    const tt_join_request *first = &meeting->first;
    int first_rank = meeting->tree[0].rank;
    if (request->version != first->version)
        return tt_versions_differ(rank, request->version, first_rank, first->version);
    if (request->size != first->size)
        return tt_sizes_differ(rank, (int)request->size, first_rank, meeting->size);
    TT_TRY(tt_settings_compare(&request->settings, rank, &first->settings, first_rank));
    if (first->settings.transport == TT_TRANSPORT_SHM &&
        request->info.machine != first->info.machine)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "TUTTI_TRANSPORT is shm, but rank %d (on %s) shares no memory with rank %d "
                       "(on %s)",
                       rank, request->info.host, first_rank, first->info.host);
    return TUTTI_OK;
}

static bool is_admissible(const session *meeting, int rank, const tt_join_request *request)
{
    tutti_status status = compare(meeting, rank, request);
    if (status != TUTTI_OK)
        object(meeting, status, rank, meeting->tree[0].rank);
    else if (tt_rank_set_has(&meeting->present, rank))
        object(meeting, tt_rank_is_taken(rank), rank, rank);
    else
        return meeting->unattached < MAX_UNATTACHED;
    return false;
}

static void give_place(session *meeting, tt_conn *conn, const tt_join_request *request)
{
    int at = meeting->count++;
    meeting->tree[at] = (tree_node){conn->rank, request->tree_service};
    meeting->peers[conn->rank] = request->info;
    tt_rank_set_add(&meeting->present, conn->rank);
    meeting->unattached += at > 0;
    conn->user = meeting;
    tree_node parent = meeting->tree[(at - 1) / TT_TREE_FANOUT];
    tt_root_message message = {
        .type = TT_ROOT_POSITION,
        .rank = parent.rank,
        .position = {meeting->serial, (uint64_t)at, meeting->peers[parent.rank]}};
    message.position.parent.service = parent.tree_service;
    tt_conn_send(conn, &message);
}

static void check_in(tt_register *book, tt_conn *conn, const tt_root_message *message)
{
    const tt_join_request *request = &message->request;
    session *meeting = find_session(book, id_in(&conn->greeting));
    conn->rank = message->rank;
    if (meeting && meeting->outcome.type)
        dismiss(conn, &meeting->outcome);
    else if (meeting ? is_admissible(meeting, conn->rank, request)
                     : (meeting = begin(book, id_in(&conn->greeting), conn, request)) != NULL)
        give_place(meeting, conn, request);
    else
        dismiss(conn, &(tt_root_message){.type = TT_ROOT_RETRY});
}

/* For a rank that fails before it has checked in. */
static void hear_of_failure(tt_register *book, tt_bootstrap_id venue, const tt_fault *fault)
{
    session *meeting = find_session(book, venue);
    if (!meeting)
        meeting = begin(book, venue, NULL, &(tt_join_request){.size = 1});
    if (meeting && !meeting->outcome.type)
        settle(book, meeting, fault);
}

static void say_who_has_come(const tt_register *book, tt_conn *conn)
{
    const session *meeting = find_session(book, id_in(&conn->greeting));
    tt_root_message message = {.type = TT_ROOT_PRESENT};
    if (meeting)
        message.present = meeting->present;
    dismiss(conn, &message);
}

/* A rank that has yet to report its attachment is part of the complete tree all the same. */
static void conclude(tt_register *book, session *meeting)
{
    dismiss(meeting->root,
            &(tt_root_message){.type = TT_ROOT_TABLE, .table = {meeting->size, meeting->peers}});
    dismiss_all(book, meeting, &(tt_root_message){.type = TT_ROOT_BYE});
    forget(book, meeting);
}

static void on_message(tt_endpoint *endpoint, tt_conn *conn, const tt_root_message *message)
{
    tt_register *book = register_of(endpoint);
    session *meeting = conn->user;
    if (!meeting) {
        if (message->type == TT_ROOT_JOIN) {
            check_in(book, conn, message);
        } else if (message->type == TT_ROOT_FAULT) {
            hear_of_failure(book, id_in(&conn->greeting), &message->fault);
            tt_conn_close(conn);
        } else {
            say_who_has_come(book, conn);
        }
    } else if (message->type == TT_ROOT_ATTACHED && conn != meeting->root) {
        meeting->unattached--;
        tt_conn_close(conn);
    } else if (message->type == TT_ROOT_READY && meeting->count == meeting->size) {
        conclude(book, meeting);
    } else if (message->type == TT_ROOT_FAULT) {
        settle(book, meeting, &message->fault);
    } else {
        forget(book, meeting);
    }
}

static void ended(tt_endpoint *endpoint, tt_conn *conn, tt_dial_outcome outcome, const char *why)
{
    (void)outcome, (void)why;
    if (!conn->user)
        return;
    tt_fault fault = tt_fault_from_error(tt_rank_ended_in_init(conn->rank), conn->rank);
    settle(register_of(endpoint), conn->user, &fault);
}

static void connected(tt_endpoint *endpoint, tt_conn *conn)
{
    (void)conn;
    tt_endpoint_set_active(endpoint, true);
    bind_beacon(register_of(endpoint));
}

static void mismatched(tt_endpoint *endpoint, const tt_greeting *greeting, const char *why)
{
    tt_register *book = register_of(endpoint);
    bool greeted = (greeting->id[0] | greeting->id[1]) != 0;
    tt_bootstrap_id venue = greeted ? id_in(greeting) : book->venue;
    tutti_status status =
        greeted ? TT_FAIL(TUTTI_ERR_MISMATCH, "rank %d cannot join: %s", (int)greeting->rank, why)
                : TT_FAIL(TUTTI_ERR_SYSTEM, "a rank cannot join: %s", why);
    tt_root_message message = {.type = TT_ROOT_FAULT,
                               .fault =
                                   tt_fault_from_error(status, greeted ? (int)greeting->rank : -1)};
    const session *meeting = find_session(book, venue);
    if (meeting && !meeting->outcome.type) {
        tt_conn_send(meeting->root, &message);
    } else {
        tt_endpoint_set_active(endpoint, true);
        hear_of_failure(book, venue, &message.fault);
        bind_beacon(book);
    }
}

static void on_tick(tt_endpoint *endpoint, int64_t elapsed)
{
    tt_register *book = register_of(endpoint);
    /* Somebody is waiting for an answer that was never sent. */
    if (endpoint->out_of_memory) {
        tt_register_clear(book);
        tt_endpoint_hang_up(endpoint, 0);
        endpoint->out_of_memory = false;
    }
    for (session *meeting = book->sessions, *next; meeting; meeting = next) {
        next = meeting->next;
        meeting->forget_in -= elapsed;
        if (meeting->outcome.type && meeting->forget_in <= 0)
            forget(book, meeting);
    }
    if (book->sessions || endpoint->conns) {
        bind_beacon(book);
    } else {
        tt_descriptor_close(&book->beacon);
        tt_endpoint_set_active(endpoint, false);
    }
}

static bool received(tt_endpoint *endpoint, tt_conn *conn, const unsigned char *bytes,
                     size_t length)
{
    tt_root_message message;
    bool valid = tt_decode(tt_root_message_code, bytes, length, TT_MAX_RANKS, &message);
    if (valid)
        on_message(endpoint, conn, &message);
    return valid;
}

static const tt_endpoint_ops ops = {tt_root_message_code, connected,      received, ended, on_tick,
                                    mismatched,           .lingers = true};

void tt_register_start(tt_register *book, const tt_bootstrap_handle *ticket, bool tls)
{
    *book =
        (tt_register){.endpoint = {.ops = &ops, .credentials = tt_handle_credentials(ticket, tls)},
                      .venue = ticket->venue,
                      .name = ticket->desk.service,
                      .beacon = TT_DESCRIPTOR_CLOSED};
}
