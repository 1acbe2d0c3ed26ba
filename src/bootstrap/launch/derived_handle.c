/* Tickets for launchers that carry no message from one rank to the others. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "bootstrap/launch/handle_thread.h"
#include "bootstrap/launch/launcher.h"

/* Below the ports that the kernel hands out, Kubernetes' node ports and PyTorch's defaults. */
#define FIRST_PORT 20000
#define PORT_COUNT 9000

#define RETRY_MICROSECONDS 250000

static uint64_t digest(const tt_secret *from, const char *label, const void *context, size_t bytes)
{
    tt_secret derived = tt_secret_derive(from, label, context, bytes);
    uint64_t number;
    memcpy(&number, derived.bytes, sizeof number);
    return number;
}

/* Only the secret and the salt depend on TUTTI_SECRET, so that a rank with the wrong one still
 * finds the desk, and is told. */
static tt_bootstrap_handle derive(const tt_launch *launch, const char *job, const char *host,
                                  tt_reach reach)
{
    tt_secret name = tt_secret_from_text(job);
    const uint64_t *call = &launch->earlier_calls;
    tt_bootstrap_handle ticket = {.venue = {digest(&name, "venue high", call, sizeof *call),
                                            digest(&name, "venue low", call, sizeof *call)},
                                  .loopback_only = reach != TT_REACH_NETWORK};
    tt_handle_require_key(&ticket, &name);
    ticket.local_salt = digest(&ticket.secret, "salt", host, strlen(host)) + geteuid();
    if (reach == TT_REACH_MEMORY)
        return ticket;
    ticket.spare_ports = TT_MAX_SPARE_PORTS;
    ticket.desk.service = digest(&name, "desk", call, sizeof *call) | 1;
    ticket.desk.port =
        (uint16_t)(FIRST_PORT + digest(&name, "port", NULL, 0) % (PORT_COUNT - TT_MAX_SPARE_PORTS));
    return ticket;
}

void tt_agreed_in_memory(const tt_launch *launch, const char *job, tt_bootstrap_args *entry)
{
    entry->ticket = derive(launch, job, "", TT_REACH_MEMORY);
}

typedef struct {
    tt_bootstrap_handle ticket;
    char host[TT_HOST_BYTES];
    const char *host_variable;
    int rank;
} lookup;

/* Under Kubernetes a name exists only once its pod does, and ranks may start in any order. */
static tutti_status resolve(const tt_errand *errand, void *context, tt_bootstrap_handle *ticket)
{
    const lookup *wanted = context;
    const tt_contact *desk = &wanted->ticket.desk;
    *ticket = wanted->ticket;
    for (bool first = true; !tt_errand_is_abandoned(errand); first = false) {
        if (tt_contact_resolve(wanted->host, desk->port, desk->service, &ticket->desk) == TUTTI_OK)
            break;
        if (first)
            tt_log(TT_LOG_WARN, wanted->rank, "%s: %s; trying on", wanted->host_variable,
                   tutti_last_error());
        usleep(RETRY_MICROSECONDS);
    }
    return TUTTI_OK;
}

tutti_status tt_agreed_at_host(const tt_launch *launch, const tt_agreement *agreement,
                               tt_bootstrap_args *entry)
{
    tt_reach reach =
        entry->size == 1 ? TT_REACH_MEMORY : tt_reach_of(launch->settings, agreement->one_machine);
    entry->ticket = derive(launch, agreement->job, agreement->host, reach);
    if (reach == TT_REACH_MEMORY)
        return TUTTI_OK;
    lookup wanted = {entry->ticket, .host_variable = agreement->host_variable, .rank = entry->rank};
    wanted.ticket.opens_desk = agreement->opens_desk;
    snprintf(wanted.host, sizeof wanted.host, "%s",
             reach == TT_REACH_LOOPBACK ? "localhost" : agreement->host);
    char awaited[2 * TT_HOST_BYTES];
    snprintf(awaited, sizeof awaited, "the name \"%s\", from %s, does not resolve", wanted.host,
             wanted.host_variable);
    return tt_errand_start(resolve, &wanted, sizeof wanted, awaited, &entry->source);
}
