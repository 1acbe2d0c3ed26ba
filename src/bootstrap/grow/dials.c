#include "bootstrap/grow/dials.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

#include "bootstrap/launch/handle_thread.h"
#include "net/dial_target.h"
#include "net/key.h"

#define PORTS (1 + TT_MAX_SPARE_PORTS)
/* Another user's job may have the same name, and one of the ports. */
#define DENIAL_GRACE (2 * TT_SECOND)
#define SEPARATORS ", \t\r\n"
/* Nothing else would tell a waiting newcomer that the job's machine has vanished. */
#define KEEPALIVE_SECONDS 5

typedef struct {
    tt_dial *dial;
    /* Under the control loop's lock: */
    bool is_done;
    tt_dial_outcome outcome;
    tt_socket *socket;
    char message[TT_ERROR_BYTES / 2];
} port_dial;

typedef struct {
    char name[TT_HOST_BYTES];
    tt_contact contact; /* no addresses until the name has resolved */
    tt_handle_thread *resolver;
    port_dial ports[PORTS];
} host;

struct tt_job_dials {
    tt_job job;
    tt_bootstrap_handle handle; /* for its secret */
    bool tls;
    bool has_connected;
    int64_t denied_at;
    int count;
    host hosts[TT_MAX_JOIN_HOSTS];
};

static tutti_status read_hosts(tt_job_dials *self, const char *list)
{
    for (size_t length; *(list += strspn(list, SEPARATORS)); list += length) {
        length = strcspn(list, SEPARATORS);
        if (self->count == TT_MAX_JOIN_HOSTS || length >= TT_HOST_BYTES)
            return TT_FAIL(TUTTI_ERR_ARGUMENT,
                           "TUTTI_JOIN_HOSTS must list at most %d hosts, of up to %d bytes each",
                           TT_MAX_JOIN_HOSTS, TT_HOST_BYTES - 1);
        int brackets = list[0] == '[' && list[length - 1] == ']';
        snprintf(self->hosts[self->count++].name, TT_HOST_BYTES, "%.*s", (int)length - 2 * brackets,
                 list + brackets);
    }
    return TUTTI_OK;
}

static tutti_status start_resolvers(tt_job_dials *self, const char *variable)
{
    tt_bootstrap_handle handle = {.root = tt_job_contact(&self->job)};
    for (host *which = self->hosts; which < self->hosts + self->count; which++)
        if (which->name[0])
            TT_TRY(tt_handle_thread_resolve(&handle, which->name, variable, -1, &which->resolver));
    return TUTTI_OK;
}

tutti_status tt_job_dials_create(const tt_job_location *location, bool tls, tt_job_dials **dials)
{
    tt_job_dials *self = calloc(1, sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    self->job = location->job;
    self->handle = tt_job_secret(&location->job);
    self->tls = tls;
    const char *list = getenv("TUTTI_JOIN_HOSTS");
    tutti_status status = read_hosts(self, list ? list : "");
    if (status != TUTTI_OK) {
        free(self);
        return status;
    }
    bool is_listed = self->count > 0;
    if (!is_listed && (location->host[0] || location->contact.count > 0)) {
        memcpy(self->hosts[0].name, location->host, TT_HOST_BYTES);
        self->hosts[self->count++].contact = location->contact;
    }
    *dials = self;
    status = start_resolvers(self, is_listed ? "TUTTI_JOIN_HOSTS" : "MASTER_ADDR");
    if (status != TUTTI_OK)
        tt_job_dials_destroy(self);
    return status;
}

void tt_job_dials_destroy(tt_job_dials *dials)
{
    for (int index = 0; index < tt_job_dials_count(dials); index++) {
        port_dial *port = &dials->hosts[index / PORTS].ports[index % PORTS];
        tt_dial_end(port->dial);
        tt_socket_close(port->socket);
    }
    for (int i = 0; i < dials->count; i++)
        tt_handle_thread_release(dials->hosts[i].resolver);
    free(dials);
}

int tt_job_dials_count(const tt_job_dials *dials)
{
    return dials->count * PORTS;
}

static void on_done(void *context, const tt_dial_result *result)
{
    port_dial *port = context;
    port->is_done = true;
    port->outcome = result->outcome;
    port->socket = result->socket;
    snprintf(port->message, sizeof port->message, "%s", result->message);
}

static bool can_be_dialled(host *which)
{
    tt_bootstrap_handle resolved;
    if (which->resolver && tt_handle_thread_poll(which->resolver, &resolved) == TUTTI_OK) {
        which->contact = resolved.root;
        tt_handle_thread_release(which->resolver);
        which->resolver = NULL;
    }
    /* This machine is not dialled, so that a job on one machine never needs the key. */
    if (which->contact.count > 0 && tt_contact_is_local(&which->contact))
        which->contact.count = 0;
    return which->contact.count > 0;
}

static tutti_status start(tt_job_dials *self, host *which, int spare)
{
    tt_contact service = tt_contact_spare(tt_job_contact(&self->job), spare);
    if (!can_be_dialled(which))
        return TUTTI_OK;
    if (self->handle.secret_source == TT_SECRET_NEEDS_KEY) {
        TT_TRY(tt_key_bind(&self->handle.secret));
        self->handle.secret_source = TT_SECRET_OF_KEY;
    }
    port_dial *port = &which->ports[spare];
    tt_dial_options options = {.contact = which->contact,
                               .secret = self->handle.secret,
                               .tls = self->tls,
                               .waits_for_service = true,
                               .done = on_done,
                               .context = port};
    options.contact.service = service.service;
    options.contact.port = service.port;
    return tt_dial_start(&options, &port->dial);
}

static tutti_status fail(const tt_job_dials *self, const port_dial *port)
{
    char buffer[TT_ERROR_BYTES];
    tt_text text = tt_text_start(buffer, sizeof buffer);
    tt_text_add(&text, "this process cannot join the job: ");
    if (port->outcome == TT_DIAL_DENIED)
        tt_handle_describe_denial(&self->handle, &text);
    else
        tt_text_add(&text, "%s", port->message);
    bool differs = port->outcome == TT_DIAL_DENIED || port->outcome == TT_DIAL_MISMATCH;
    return TT_FAIL(differs ? TUTTI_ERR_MISMATCH : TUTTI_ERR_SYSTEM, "%s", buffer);
}

static void keep_alive(const tt_socket *socket)
{
    tt_descriptor descriptor = {tt_socket_descriptor(socket)};
    tt_descriptor_set(&descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
    tt_descriptor_set(&descriptor, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
    tt_descriptor_set(&descriptor, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS);
}

tutti_status tt_job_dials_poll(tt_job_dials *dials, int index, tt_socket **socket)
{
    host *which = &dials->hosts[index / PORTS];
    port_dial *port = &which->ports[index % PORTS];
    if (!port->dial)
        return start(dials, which, index % PORTS);
    tt_loop_lock(&tt_control_loop);
    bool is_done = port->is_done;
    tt_loop_unlock(&tt_control_loop);
    if (!is_done)
        return TUTTI_OK;
    if (port->outcome == TT_DIAL_SILENT)
        return TUTTI_OK; /* TUTTI_IFACE rules out all of its addresses */
    if (port->outcome == TT_DIAL_DENIED) {
        dials->denied_at = dials->denied_at ? dials->denied_at : tt_now();
        if (dials->has_connected || tt_now() - dials->denied_at < DENIAL_GRACE)
            return TUTTI_OK;
    }
    if (!port->socket)
        return fail(dials, port);
    dials->has_connected = true;
    *socket = port->socket;
    keep_alive(*socket);
    tt_dial_end(port->dial);
    *port = (port_dial){0};
    return TUTTI_OK;
}

void tt_job_dials_describe(tt_job_dials *dials, tt_text *text)
{
    for (int i = 0; i < dials->count; i++) {
        const host *which = &dials->hosts[i];
        char tries[TT_ERROR_BYTES / 4];
        if (which->ports[0].dial) {
            tt_dial_describe(which->ports[0].dial, tries, sizeof tries);
            tt_text_add(text, "; %s", tries);
        } else if (which->resolver) {
            tt_text_add(text, "; %s", tt_handle_thread_timeout_reason(which->resolver));
        }
    }
}
