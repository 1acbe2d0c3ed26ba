/* This process's bootstrap roots. The control loop's lock guards them. */
#include "bootstrap/root/root.h"

#include <errno.h>
#include <stdlib.h>

#include "base/system.h"
#include "bootstrap/root/marker.h"
#include "bootstrap/root/sessions.h"
#include "net/ip.h"
#include "shm/unix_socket.h"

/* A root whose id only other processes use never learns that it is done, so old ones are closed. */
#define MAX_ROOTS 4096

struct tt_root {
    tt_sessions sessions;
    bool is_bound;                        /* to TUTTI_SECRET or the key */
    tt_descriptor own_marker, any_marker; /* for a launcher's root */
    int references;
    LIST_ENTRY(tt_root) link;
};

static LIST_HEAD(, tt_root) roots; /* the newest first */
static int root_count;
static uint64_t token; /* mixed into its roots' names, so that it recognises its own ids */
/* Keeps the parent's list reachable in a child, for leak checkers. */
__attribute__((used)) static tt_root *inherited;

static void forget_in_child(void)
{
    inherited = LIST_EMPTY(&roots) ? inherited : LIST_FIRST(&roots);
    LIST_INIT(&roots);
    root_count = 0;
    token = 0;
}

TT_AT_FORK(NULL, NULL, forget_in_child)

static uint64_t name_for(const tt_bootstrap_handle *handle)
{
    return tt_mix(token ^ handle->id.high) | 1;
}

static void close_root(tt_root *root)
{
    LIST_REMOVE(root, link);
    root_count--;
    tt_descriptor_close(&root->any_marker);
    tt_descriptor_close(&root->own_marker);
    tt_sessions_clear(&root->sessions);
    tt_endpoint_end(&root->sessions.endpoint);
    free(root);
}

static void close_oldest_idle_root(void)
{
    tt_root *oldest = NULL;
    for (tt_root *root = LIST_FIRST(&roots); root; root = LIST_NEXT(root, link))
        if (root->references == 0 && !tt_endpoint_is_active(&root->sessions.endpoint))
            oldest = root;
    if (oldest)
        close_root(oldest);
}

/* The new root is the first of the list. `contact` gives its name and port, and gets the rest. */
static tutti_status open_root(const tt_bootstrap_handle *handle, bool tls, tt_contact *contact)
{
    tt_root *root = calloc(1, sizeof *root);
    if (!root)
        return TT_FAIL_SYSTEM("cannot allocate an id");
    root->own_marker = root->any_marker = TT_DESCRIPTOR_CLOSED;
    root->is_bound = handle->secret_source != TT_SECRET_OF_ID;
    tt_sessions_start(&root->sessions, handle, tls);
    tutti_status status =
        tt_endpoint_listen(&root->sessions.endpoint, contact->service, contact->port, contact);
    if (status != TUTTI_OK) {
        int cause = errno;
        free(root);
        errno = cause;
        return status;
    }
    if (handle->opens_root)
        tt_marker_bind(&root->own_marker, TT_MARKER_OWN_ROOT, root->sessions.name);
    if (root->own_marker.number >= 0)
        tt_marker_bind(&root->any_marker, TT_MARKER_ANY_ROOT, root->sessions.name);
    if (root_count >= MAX_ROOTS)
        close_oldest_idle_root();
    LIST_INSERT_HEAD(&roots, root, link);
    root_count++;
    return TUTTI_OK;
}

tutti_status tt_root_open(tt_bootstrap_handle *handle, bool tls)
{
    tt_loop_lock(&tt_control_loop);
    tutti_status status = token ? TUTTI_OK : tt_random_fill(&token, sizeof token);
    handle->root = (tt_contact){.service = name_for(handle)};
    if (status == TUTTI_OK)
        status = open_root(handle, tls, &handle->root);
    tt_loop_unlock(&tt_control_loop);
    if (status != TUTTI_OK)
        handle->root = (tt_contact){0};
    return status;
}

static tt_root *find(const tt_bootstrap_handle *handle)
{
    tt_root *root = LIST_FIRST(&roots);
    while (root && root->sessions.name != handle->root.service)
        root = LIST_NEXT(root, link);
    return root;
}

/* Only once: a later handle may come from an id that an attacker has altered. */
void tt_root_bind(const tt_bootstrap_handle *handle)
{
    if (handle->secret_source == TT_SECRET_OF_ID)
        return;
    tt_loop_lock(&tt_control_loop);
    tt_root *root = find(handle);
    if (root && !root->is_bound) {
        tt_service_set_secret(root->sessions.endpoint.service, &handle->secret,
                              handle->secret_source == TT_SECRET_NEEDS_KEY);
        root->is_bound = true;
    }
    tt_loop_unlock(&tt_control_loop);
}

tt_root *tt_root_hold(const tt_bootstrap_handle *handle)
{
    tt_loop_lock(&tt_control_loop);
    tt_root *root = find(handle);
    if (root)
        root->references++;
    tt_loop_unlock(&tt_control_loop);
    return root;
}

void tt_root_release(tt_root *root)
{
    if (!root)
        return;
    tt_loop_lock(&tt_control_loop);
    if (--root->references == 0)
        close_root(root);
    tt_loop_unlock(&tt_control_loop);
}

static tutti_status open_at_fixed_port(const tt_bootstrap_handle *handle, bool tls)
{
    for (int spare = 0;; spare++) {
        tt_contact contact = tt_contact_spare(handle->root, spare);
        tutti_status status = open_root(handle, tls, &contact);
        if (status != TUTTI_ERR_SYSTEM || errno != EADDRINUSE || spare == handle->spare_ports)
            return status;
    }
}

static bool leads_only_to(const tt_contact *given, const tt_contact *own)
{
    bool all = given->netns == own->netns;
    for (int i = 0; i < given->count && all; i++) {
        all = false;
        for (int j = 0; j < own->count; j++)
            all |= tt_ip_equal(&given->addresses[i], &own->addresses[j]);
    }
    return all;
}

/* An id is being used again. Its port is free, or is still the one that services here share. */
static tutti_status reopen(const tt_bootstrap_handle *handle, bool tls)
{
    tt_contact contact = {.service = handle->root.service};
    TT_TRY(open_root(handle, tls, &contact));
    /* An attacker may have written a relay's addresses into an old id. */
    bool is_altered = LIST_FIRST(&roots)->is_bound && !leads_only_to(&handle->root, &contact);
    if (contact.port == handle->root.port && !is_altered)
        return TUTTI_OK;
    close_root(LIST_FIRST(&roots));
    if (is_altered)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "the id has addresses that the process which made it "
                                           "does not have; make a new one");
    return open_at_fixed_port(handle, tls);
}

tutti_status tt_root_provide(const tt_bootstrap_handle *handle, bool tls, tt_root **root)
{
    tt_loop_lock(&tt_control_loop);
    tutti_status status = TUTTI_OK;
    *root = tt_root_hold(handle);
    if (!*root && (handle->opens_root || (token && handle->root.service == name_for(handle)))) {
        status = handle->opens_root ? open_at_fixed_port(handle, tls) : reopen(handle, tls);
        *root = tt_root_hold(handle);
    }
    tt_loop_unlock(&tt_control_loop);
    return status;
}
