/* An endpoint's service, its ticks and its end. See conn.h. */
#include <errno.h>
#include <stdlib.h>

#include "control/conn.h"

/* What an endpoint that is hanging up allows for replacing a broken socket. */
#define RESUME_TIME (2 * TT_SECOND)

tt_mux_options tt_endpoint_mux_options(const tt_endpoint *endpoint)
{
    return (tt_mux_options){.service = endpoint->service,
                            .own_contact = &endpoint->contact,
                            .secret = &endpoint->credentials.secret,
                            .tls = endpoint->credentials.tls,
                            .loopback_only = endpoint->credentials.loopback_only};
}

/* The client's first frame names the service again. If memory is short, the client retries. */
static void on_accepted(void *context, tt_socket *socket, const void *greeting)
{
    (void)greeting;
    const tt_endpoint *endpoint = context;
    tt_mux_options options = tt_endpoint_mux_options(endpoint);
    options.contact.port = endpoint->contact.port;
    options.secret = tt_service_secret(endpoint->service);
    tt_mux_create(socket, &options);
}

bool tt_service_is_endpoint(const tt_service_options *service)
{
    return service->accepted == on_accepted;
}

static void on_mismatched(void *context, const char *message, const void *bytes)
{
    tt_endpoint *endpoint = context;
    tt_greeting greeting;
    memcpy(&greeting, bytes, sizeof greeting);
    if (endpoint->ops->mismatched && greeting.rank >= 0 && greeting.rank < TT_MAX_RANKS)
        endpoint->ops->mismatched(endpoint, &greeting, message);
}

static void free_closed(tt_endpoint *endpoint)
{
    for (tt_conn *conn; (conn = endpoint->closed); free(conn))
        endpoint->closed = conn->next_closed;
}

static void on_tick(void *owner, int64_t elapsed)
{
    tt_endpoint *endpoint = owner;
    free_closed(endpoint);
    if (elapsed == 0 && !endpoint->holding)
        for (tt_conn *conn = endpoint->conns; conn; conn = conn->next)
            if (conn->endpoint && !conn->dialled && !conn->connected)
                tt_conn_accept(conn);
    if (tt_endpoint_is_active(endpoint))
        endpoint->ops->tick(endpoint, elapsed);
}

tutti_status tt_endpoint_listen(tt_endpoint *endpoint, uint64_t name, int port, tt_contact *contact)
{
    const tt_credentials *credentials = &endpoint->credentials;
    endpoint->handler = (tt_handler){&tt_control_loop, endpoint, .tick = on_tick};
    tt_service_options options = {.name = name,
                                  .secret = credentials->secret,
                                  .needs_key = credentials->needs_key,
                                  .tls = credentials->tls,
                                  .loopback_only = credentials->loopback_only,
                                  .port = port,
                                  .accepted = on_accepted,
                                  .mismatched = on_mismatched,
                                  .context = endpoint};
    TT_TRY(tt_service_open(&options, &endpoint->service, contact));
    endpoint->contact = *contact;
    return TUTTI_OK;
}

void tt_endpoint_hold(tt_endpoint *endpoint, bool holding)
{
    endpoint->holding = holding;
    if (!holding)
        tt_endpoint_wake(endpoint);
}

tutti_status tt_endpoint_take_error(tt_endpoint *endpoint)
{
    endpoint->out_of_memory = false;
    errno = ENOMEM;
    return TT_FAIL_SYSTEM("cannot allocate a message to or from another machine");
}

void tt_endpoint_hang_up(tt_endpoint *endpoint, int64_t timeout)
{
    int64_t until = tt_now() + timeout;
    while (endpoint->conns)
        tt_conn_close(endpoint->conns);
    while (timeout > 0 && tt_mux_is_draining(endpoint) && tt_loop_wait(&tt_control_loop, until))
        continue;
    until += RESUME_TIME;
    while (timeout > 0 && tt_mux_is_resuming(endpoint) && tt_loop_wait(&tt_control_loop, until))
        continue;
}

void tt_endpoint_stop_lingering(tt_endpoint *endpoint)
{
    tt_mux_stop_lingering(endpoint);
}

void tt_endpoint_end(tt_endpoint *endpoint)
{
    tt_endpoint_hang_up(endpoint, 0);
    free_closed(endpoint);
    tt_handler_stop(&endpoint->handler);
    tt_service_close(endpoint->service);
    endpoint->service = NULL;
}
