#include "bootstrap/root/client_protocol.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "bootstrap/errors.h"
#include "bootstrap/root/root.h"
#include "net/dial_target.h"

#define DIAL_TIMEOUT (20 * TT_SECOND)
#define MAX_PAUSE TT_SECOND
/* How long a refusal is ignored: all ranks may be local, or the real root at another port. */
#define REFUSAL_GRACE (2 * TT_SECOND)

/* TO_PARENT and TO_CHILD become PARENT and CHILD once attached. */
typedef enum { TO_ROOT, TO_QUERY, TO_PARENT, PARENT, TO_CHILD, CHILD, READY_CHILD } conn_role;

static tt_root_client *client_of(tt_endpoint *endpoint)
{
    return (tt_root_client *)endpoint;
}

static int size_of(const tt_root_client *self)
{
    return (int)self->options.request.size;
}

static void finish(tt_root_client *self, tutti_status status)
{
    self->status = status;
    eventfd_write(self->event.number, 1);
}

/* Takes this thread's last error as the message. */
static void fail(tt_root_client *self, tutti_status status, int culprit)
{
    if (self->status != TUTTI_IN_PROGRESS)
        return;
    self->fault = tt_fault_from_error(status, culprit);
    finish(self, status);
}

static void note_obstacle(tt_root_client *self, const char *what, const char *why)
{
    snprintf(self->obstacle, sizeof self->obstacle, "%s%s", what, why);
    self->misses_parent = false;
}

static void note_unreached(tt_root_client *self, const tt_conn *conn, const char *why)
{
    self->misses_parent = true;
    if (conn->role == TO_ROOT)
        note_obstacle(self, TT_ROOT_UNREACHABLE, why);
    else
        snprintf(self->obstacle, sizeof self->obstacle,
                 "this rank cannot reach rank %d (pid %d on %s): %s", self->parent_rank,
                 self->position.parent.pid, self->position.parent.host, why);
}

void tt_client_note_unanswered_dials(tt_root_client *self)
{
    TT_EACH_CONN (conn, &self->endpoint) {
        if (!conn->dialled || conn->connected || conn->role == TO_QUERY ||
            self->refusal != TUTTI_OK)
            continue;
        char tried[TT_ERROR_BYTES / 4];
        tt_conn_describe(conn, tried, sizeof tried);
        note_unreached(self, conn, tried);
    }
}

static void retry_later(tt_root_client *self)
{
    tt_handler_set_timer(&self->retry_timer, self->next_pause);
    self->next_pause = TT_MIN(2 * self->next_pause + 10 * TT_MILLISECOND, MAX_PAUSE);
}

void tt_client_broadcast_and_close(tt_root_client *self, const tt_root_message *message)
{
    TT_EACH_CONN (conn, &self->endpoint) {
        /* A dial to the root goes on, so that the fault can be sent once it connects. */
        bool still_of_use =
            message->type == TT_ROOT_FAULT && conn->role == TO_ROOT && !conn->connected;
        if (conn->role == TO_QUERY || still_of_use)
            continue;
        tt_conn_send(conn, message);
        tt_conn_close(conn);
    }
    self->up = NULL;
}

static void restart(tt_root_client *self)
{
    tt_client_broadcast_and_close(self, &(tt_root_message){.type = TT_ROOT_RETRY});
    tt_endpoint_hold(&self->endpoint, true);
    self->state = TT_CLIENT_JOINING;
    retry_later(self);
}

static void dial(tt_root_client *self, const tt_contact *contact, conn_role role, int64_t timeout)
{
    tt_bootstrap_id id = self->options.handle->id;
    tt_greeting greeting = {{id.high, id.low}, self->position.session, self->options.rank};
    tt_conn *conn = tt_conn_dial(&self->endpoint, contact, greeting, timeout, false);
    if (conn) {
        conn->role = (int)role;
        conn->rank = self->parent_rank;
    } else if (self->options.is_required || self->state != TT_CLIENT_JOINING) {
        fail(self, TUTTI_ERR_SYSTEM, self->options.rank);
    } else {
        note_obstacle(self, TT_ROOT_UNREACHABLE, tutti_last_error());
        retry_later(self);
    }
}

static bool is_dialling_root(const tt_root_client *self, int port)
{
    bool found = false;
    TT_EACH_CONN (conn, &self->endpoint)
        found |= conn->role == TO_ROOT && conn->contact.port == port;
    return found;
}

static void dial_next(void *context)
{
    tt_root_client *self = context;
    const tt_bootstrap_handle *handle = self->options.handle;
    tt_handler_cancel_timer(&self->retry_timer);
    if (self->status != TUTTI_IN_PROGRESS)
        return;
    if (self->state != TT_CLIENT_JOINING) {
        tt_contact parent = tt_peer_contact(&self->position.parent);
        dial(self, &parent, TO_PARENT, DIAL_TIMEOUT);
        return;
    }
    for (int spare = 0; spare <= handle->spare_ports; spare++) {
        tt_contact root = tt_contact_spare(handle->root, spare);
        if (!is_dialling_root(self, root.port))
            dial(self, &root, TO_ROOT, 0);
    }
}

/* The local ranks have then finished without a table, so one that lists them would be wrong. */
static bool is_complete_locally(const tt_root_client *self)
{
    return tt_header_has_quorum(self->options.header);
}

static void report_if_ready(tt_root_client *self)
{
    int first_child = (int)self->position.index * TT_TREE_FANOUT + 1;
    int awaited = TT_MIN(size_of(self) - first_child, TT_TREE_FANOUT);
    TT_EACH_CONN (conn, &self->endpoint)
        awaited -= conn->role == READY_CHILD;
    if (awaited > 0 || !self->up || self->state != TT_CLIENT_ATTACHING || is_complete_locally(self))
        return;
    tt_root_signal(self->up, TT_ROOT_READY);
    self->state = TT_CLIENT_READY;
}

static void connected(tt_endpoint *endpoint, tt_conn *conn)
{
    tt_root_client *self = client_of(endpoint);
    if (!conn->dialled) {
        conn->role = TO_CHILD;
        if (self->has_sent_fault)
            tt_conn_send(conn, &(tt_root_message){.type = TT_ROOT_FAULT, .fault = self->fault});
        if (self->has_sent_fault || conn->greeting.session != self->position.session)
            tt_conn_close(conn);
    } else if (conn->role == TO_ROOT && self->has_sent_fault) {
        tt_client_broadcast_and_close(
            self, &(tt_root_message){.type = TT_ROOT_FAULT, .fault = self->fault});
    } else if (conn->role == TO_ROOT) {
        TT_EACH_CONN (other, endpoint)
            if (other != conn && other->role == TO_ROOT)
                tt_conn_close(other);
        const tt_bootstrap_handle *handle = self->options.handle;
        self->root = tt_contact_spare(handle->root, conn->contact.port - handle->root.port);
        tt_handler_cancel_timer(&self->retry_timer);
        tt_handler_cancel_timer(&self->refusal_timer);
        self->refusal = TUTTI_OK;
        self->obstacle[0] = '\0';
        tt_conn_send(conn, &(tt_root_message){.type = TT_ROOT_JOIN,
                                              .rank = self->options.rank,
                                              .request = self->options.request});
    } else {
        tt_root_signal(conn, conn->role == TO_QUERY ? TT_ROOT_QUERY : TT_ROOT_ATTACHED);
    }
}

static void on_position(tt_root_client *self, tt_conn *root, const tt_root_message *message)
{
    self->state = TT_CLIENT_ATTACHING;
    self->position = message->position;
    self->parent_rank = message->rank;
    self->next_pause = 0;
    tt_endpoint_hold(&self->endpoint, false);
    if (self->position.index == 0)
        self->up = root;
    else
        dial_next(self);
}

static void on_attached(tt_root_client *self, tt_conn *conn)
{
    if (conn->role == TO_CHILD) {
        conn->role = CHILD;
        tt_root_signal(conn, TT_ROOT_ATTACHED);
    } else if (conn->role == TO_PARENT) {
        conn->role = PARENT;
        self->up = conn;
        self->obstacle[0] = '\0';
        TT_EACH_CONN (root, &self->endpoint) {
            if (root->role != TO_ROOT)
                continue;
            tt_root_signal(root, TT_ROOT_ATTACHED);
            tt_conn_close(root);
        }
    }
}

static void on_table(tt_root_client *self, const tt_root_message *message)
{
    if (message->table.count != size_of(self) || is_complete_locally(self)) {
        restart(self);
        return;
    }
    size_t bytes = (size_t)size_of(self) * sizeof *self->peers;
    self->peers = malloc(bytes);
    if (!self->peers) {
        fail(self, TT_FAIL_SYSTEM("cannot allocate a communicator"), self->options.rank);
        return;
    }
    memcpy(self->peers, message->table.peers, bytes);
    tt_conn_close(self->up);
    tt_client_broadcast_and_close(self, message);
    finish(self, TUTTI_OK);
}

/* Another rank may time out first, while only this one knows the cause. */
static void on_fault(tt_root_client *self, const tt_fault *fault)
{
    self->fault = *fault;
    tt_client_note_unanswered_dials(self);
    if (fault->status == TUTTI_ERR_TIMEOUT && self->obstacle[0]) {
        tt_text text = tt_text_start(self->fault.message, sizeof self->fault.message);
        tt_text_add(&text, "%s; %s", fault->message, self->obstacle);
    }
    finish(self, fault->status);
}

static void on_message(tt_root_client *self, tt_conn *conn, const tt_root_message *message)
{
    if (message->type == TT_ROOT_PRESENT) {
        self->present = message->present;
        self->answered = true;
        tt_loop_notify(&tt_control_loop);
    }
    if (message->type == TT_ROOT_PRESENT || message->type == TT_ROOT_BYE)
        tt_conn_close(conn);
    if (self->status != TUTTI_IN_PROGRESS)
        return;
    if (message->type == TT_ROOT_POSITION && self->state == TT_CLIENT_JOINING) {
        on_position(self, conn, message);
    } else if (message->type == TT_ROOT_ATTACHED) {
        on_attached(self, conn);
    } else if (message->type == TT_ROOT_READY && conn->role == CHILD) {
        conn->role = READY_CHILD;
    } else if (message->type == TT_ROOT_TABLE && conn == self->up) {
        on_table(self, message);
    } else if (message->type == TT_ROOT_RETRY) {
        restart(self);
    } else if (message->type == TT_ROOT_FAULT) {
        on_fault(self, &message->fault);
    }
    report_if_ready(self);
}

/* Other failures may be transient, or may not matter if all ranks are local. */
static bool is_refusal(const tt_root_client *self, tt_dial_outcome outcome)
{
    if (outcome == TT_DIAL_FAILED)
        return self->endpoint.credentials.tls || !tt_contact_is_local(&self->root);
    return outcome == TT_DIAL_DENIED || outcome == TT_DIAL_MISMATCH;
}

static void on_root_lost(tt_root_client *self, const tt_conn *conn, tt_dial_outcome outcome,
                         const char *why)
{
    if (conn->connected && self->state != TT_CLIENT_JOINING) {
        /* The tree stays connected, so that a rank's death is still reported. */
        note_obstacle(self, "the bootstrap root's process has gone: ",
                      "it made the id, and must live until all ranks have joined");
    } else if (self->options.is_required && outcome == TT_DIAL_FAILED) {
        fail(self, TT_FAIL(TUTTI_ERR_SYSTEM, "%s", why), self->options.rank);
    } else if (is_refusal(self, outcome)) {
        note_unreached(self, conn, why);
        if (outcome == TT_DIAL_DENIED) {
            tt_text text = tt_text_start(self->obstacle, sizeof self->obstacle);
            tt_text_add(&text, TT_ROOT_UNREACHABLE);
            tt_handle_describe_denial(self->options.handle, &text);
            tt_text_add(&text, "; %s", why);
        }

        /* Another program may hold one of several ports, so the other dials go on. */
        bool is_final = self->options.is_required && self->options.handle->spare_ports == 0;
        if (self->refusal == TUTTI_OK)
            tt_handler_set_timer(&self->refusal_timer, is_final ? 0 : REFUSAL_GRACE);
        self->refusal = outcome == TT_DIAL_FAILED ? TUTTI_ERR_SYSTEM : TUTTI_ERR_MISMATCH;
        retry_later(self);
    } else {
        note_unreached(self, conn, why);
        restart(self);
    }
}

static void ended(tt_endpoint *endpoint, tt_conn *conn, tt_dial_outcome outcome, const char *why)
{
    tt_root_client *self = client_of(endpoint);
    if (conn == self->up)
        self->up = NULL;
    if (conn->role == TO_ROOT) {
        on_root_lost(self, conn, outcome, why);
    } else if (conn->role == TO_PARENT && outcome == TT_DIAL_FAILED && self->options.is_required) {
        fail(self, TT_FAIL(TUTTI_ERR_SYSTEM, "%s", why), self->options.rank);
    } else if (conn->role == TO_PARENT) {
        /* If the parent has gone, the root will say why. */
        note_unreached(self, conn, why);
        retry_later(self);
    } else if (conn->role != TO_QUERY && conn->role != TO_CHILD) {
        fail(self, tt_rank_hung_up_in_init(conn), conn->rank);
    }
}

static void on_refusal_expired(void *context)
{
    tt_root_client *self = context;
    fail(self, TT_FAIL(self->refusal, "%s", self->obstacle), self->options.rank);
}

static void on_tick(tt_endpoint *endpoint, int64_t elapsed)
{
    (void)elapsed;
    tt_root_client *self = client_of(endpoint);
    if (endpoint->out_of_memory)
        fail(self, tt_endpoint_take_error(endpoint), self->options.rank);
}

static bool received(tt_endpoint *endpoint, tt_conn *conn, const unsigned char *bytes,
                     size_t length)
{
    tt_root_message message;
    bool valid = tt_decode(tt_root_message_code, bytes, length, TT_MAX_RANKS, &message);
    if (valid)
        on_message(client_of(endpoint), conn, &message);
    return valid;
}

static const tt_endpoint_ops ops = {tt_root_message_code, connected, received, ended, on_tick};

void tt_client_send_query(tt_root_client *self, int64_t timeout)
{
    dial(self, &self->root, TO_QUERY, timeout);
}

tutti_status tt_client_begin(tt_root_client *self)
{
    bool tls = self->options.request.settings.tls;
    self->endpoint =
        (tt_endpoint){&ops, tt_handle_credentials(self->options.handle, tls), .holding = true};
    self->retry_timer = (tt_handler){&tt_control_loop, self, .expired = dial_next};
    self->refusal_timer = (tt_handler){&tt_control_loop, self, .expired = on_refusal_expired};
    if (!tt_descriptor_event(&self->event))
        return TT_FAIL_SYSTEM("cannot wait for other machines");
    tt_contact tree_service;
    TT_TRY(tt_endpoint_listen(&self->endpoint, 0, 0, &tree_service));
    self->options.request.tree_service = tree_service.service;
    tt_endpoint_set_period(&self->endpoint, TT_SLOW_TICK);
    dial_next(self);
    return TUTTI_OK;
}
