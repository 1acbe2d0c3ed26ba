/* This process's desks. The switchboard's lock guards them. */
#include "bootstrap/root/root.h"

#include <errno.h>
#include <stdlib.h>

#include "base/system.h"
#include "bootstrap/root/beacon.h"
#include "bootstrap/root/sessions.h"
#include "net/ip.h"
#include "shm/unix_socket.h"

/* Nothing says when an id that is used only by other processes has served its purpose. */
#define MAX_DESKS 4096

struct tt_root {
    tt_register book;
    bool is_bound;                        /* to TUTTI_SECRET or the key */
    tt_descriptor own_beacon, any_beacon; /* for a launcher's desk */
    int holders;
    tt_root *next;
};

static tt_root *desks; /* the newest first */
static int desk_count;
static uint64_t token; /* in the names of this process's desks, so that it knows its own ids */
/* Keeps a parent's reachable in its child, for leak checkers. */
__attribute__((used)) static tt_root *inherited;

static void forget_in_child(void)
{
    inherited = desks ? desks : inherited;
    desks = NULL;
    desk_count = 0;
    token = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static uint64_t name_for(const tt_bootstrap_handle *ticket)
{
    return tt_mix(token ^ ticket->venue.high) | 1;
}

static void close_desk(tt_root *desk)
{
    tt_root **link = &desks;
    while (*link != desk)
        link = &(*link)->next;
    *link = desk->next;
    desk_count--;
    tt_descriptor_close(&desk->any_beacon);
    tt_descriptor_close(&desk->own_beacon);
    tt_register_clear(&desk->book);
    tt_endpoint_end(&desk->book.endpoint);
    free(desk);
}

static void close_oldest_idle_desk(void)
{
    tt_root *oldest = NULL;
    for (tt_root *desk = desks; desk; desk = desk->next)
        if (desk->holders == 0 && !tt_endpoint_is_active(&desk->book.endpoint))
            oldest = desk;
    if (oldest)
        close_desk(oldest);
}

/* The new desk is the first of the list. `contact` gives its name and port, and gets the rest. */
static tutti_status open_desk(const tt_bootstrap_handle *ticket, bool tls, tt_contact *contact)
{
    tt_root *desk = calloc(1, sizeof *desk);
    if (!desk)
        return TT_FAIL_SYSTEM("cannot allocate an id");
    desk->own_beacon = desk->any_beacon = TT_DESCRIPTOR_CLOSED;
    desk->is_bound = ticket->secret_source != TT_SECRET_OF_ID;
    tt_register_start(&desk->book, ticket, tls);
    tutti_status status =
        tt_endpoint_listen(&desk->book.endpoint, contact->service, contact->port, contact);
    if (status != TUTTI_OK) {
        int cause = errno;
        free(desk);
        errno = cause;
        return status;
    }
    if (ticket->opens_desk)
        tt_beacon_bind(&desk->own_beacon, TT_BEACON_OWN_DESK, desk->book.name);
    if (desk->own_beacon.number >= 0)
        tt_beacon_bind(&desk->any_beacon, TT_BEACON_ANY_DESK, desk->book.name);
    if (desk_count >= MAX_DESKS)
        close_oldest_idle_desk();
    desk->next = desks;
    desks = desk;
    desk_count++;
    return TUTTI_OK;
}

tutti_status tt_root_open(tt_bootstrap_handle *ticket, bool tls)
{
    tt_loop_lock(&tt_control_loop);
    tutti_status status = token ? TUTTI_OK : tt_random_fill(&token, sizeof token);
    ticket->desk = (tt_contact){.service = name_for(ticket)};
    if (status == TUTTI_OK)
        status = open_desk(ticket, tls, &ticket->desk);
    tt_loop_unlock(&tt_control_loop);
    if (status != TUTTI_OK)
        ticket->desk = (tt_contact){0};
    return status;
}

static tt_root *find(const tt_bootstrap_handle *ticket)
{
    tt_root *desk = desks;
    while (desk && desk->book.name != ticket->desk.service)
        desk = desk->next;
    return desk;
}

/* Only once: a later ticket may come from an id that a stranger has altered. */
void tt_root_bind(const tt_bootstrap_handle *ticket)
{
    if (ticket->secret_source == TT_SECRET_OF_ID)
        return;
    tt_loop_lock(&tt_control_loop);
    tt_root *desk = find(ticket);
    if (desk && !desk->is_bound) {
        tt_service_set_secret(desk->book.endpoint.service, &ticket->secret,
                              ticket->secret_source == TT_SECRET_NEEDS_KEY);
        desk->is_bound = true;
    }
    tt_loop_unlock(&tt_control_loop);
}

tt_contact tt_root_contact(const tt_bootstrap_handle *ticket, int spare)
{
    tt_contact contact = ticket->desk;
    contact.port = (uint16_t)(contact.port + spare);
    contact.service += 2 * (uint64_t)spare; /* names are odd */
    return contact;
}

static tt_root *hold(const tt_bootstrap_handle *ticket)
{
    tt_root *desk = find(ticket);
    if (desk)
        desk->holders++;
    return desk;
}

tt_root *tt_root_hold(const tt_bootstrap_handle *ticket)
{
    tt_loop_lock(&tt_control_loop);
    tt_root *desk = hold(ticket);
    tt_loop_unlock(&tt_control_loop);
    return desk;
}

void tt_root_release(tt_root *desk)
{
    if (!desk)
        return;
    tt_loop_lock(&tt_control_loop);
    if (--desk->holders == 0)
        close_desk(desk);
    tt_loop_unlock(&tt_control_loop);
}

static tutti_status open_at_fixed_port(const tt_bootstrap_handle *ticket, bool tls)
{
    for (int spare = 0;; spare++) {
        tt_contact contact = tt_root_contact(ticket, spare);
        tutti_status status = open_desk(ticket, tls, &contact);
        if (status != TUTTI_ERR_SYSTEM || errno != EADDRINUSE || spare == ticket->spare_ports)
            return status;
    }
}

static bool leads_only_to(const tt_contact *given, const tt_contact *own)
{
    bool all = given->home == own->home;
    for (int i = 0; i < given->count && all; i++) {
        all = false;
        for (int j = 0; j < own->count; j++)
            all |= tt_ip_equal(&given->addresses[i], &own->addresses[j]);
    }
    return all;
}

/* An id is being used again. Its port is free, or is still the one that services here share. */
static tutti_status reopen(const tt_bootstrap_handle *ticket, bool tls)
{
    tt_contact contact = {.service = ticket->desk.service};
    TT_TRY(open_desk(ticket, tls, &contact));
    /* A stranger may have written the addresses of a relay into an old id. */
    bool is_altered = desks->is_bound && !leads_only_to(&ticket->desk, &contact);
    if (contact.port == ticket->desk.port && !is_altered)
        return TUTTI_OK;
    close_desk(desks);
    if (is_altered)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "the id has addresses that the process which made it "
                                           "does not have; make a new one");
    return open_at_fixed_port(ticket, tls);
}

tutti_status tt_root_provide(const tt_bootstrap_handle *ticket, bool tls, tt_root **desk)
{
    tt_loop_lock(&tt_control_loop);
    tutti_status status = TUTTI_OK;
    *desk = hold(ticket);
    if (!*desk && (ticket->opens_desk || (token && ticket->desk.service == name_for(ticket)))) {
        status = ticket->opens_desk ? open_at_fixed_port(ticket, tls) : reopen(ticket, tls);
        *desk = hold(ticket);
    }
    tt_loop_unlock(&tt_control_loop);
    return status;
}
