#include "bootstrap/grow/admission.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "base/log.h"
#include "bootstrap/grow/asks.h"
#include "bootstrap/grow/job.h"

/* How long the job waits for a newcomer that has been stopped. It is not asked a second time. */
#define REPLY_TIMEOUT TT_SECOND
#define POLL_MS 20
/* A marker that has led to nobody, as a stopped newcomer's does, is ignored for this long. */
#define MARKER_PAUSE TT_SECOND

typedef struct newcomer {
    tt_link link;
    tt_admission_reply reply;
    int rank; /* once granted */
    TAILQ_ENTRY(newcomer) next;
} newcomer;

typedef TAILQ_HEAD(, newcomer) newcomer_list;

struct tt_admission {
    const tt_team *team;
    const tt_job *job;
    tt_unix_address marker;
    tt_descriptor probe;
    uint64_t asks;
    /* Relaxed: each is a lone word that the control thread uses too. */
    _Atomic int64_t ignores_marker_until;
    _Atomic bool has_connected;
    tt_handler ticker;
    tt_service *service;
    newcomer_list connected; /* to the service; under the control loop's lock */
    newcomer_list claimed;
};

static newcomer *create_newcomer(void)
{
    newcomer *made = malloc(sizeof *made);
    if (made)
        *made = (newcomer){TT_LINK_CLOSED};
    return made;
}

static void drop(newcomer_list *list, newcomer *which)
{
    TAILQ_REMOVE(list, which, next);
    tt_link_close(&which->link);
    free(which);
}

static void drop_all(newcomer_list *list)
{
    for (newcomer *which = TAILQ_FIRST(list), *following; which; which = following) {
        following = TAILQ_NEXT(which, next);
        drop(list, which);
    }
}

/* ---- The service ---- */

/* With the control loop's lock held. Drops those that have given up. */
static void update_connected(tt_admission *self)
{
    for (newcomer *which = TAILQ_FIRST(&self->connected), *following; which; which = following) {
        following = TAILQ_NEXT(which, next);
        if (tt_link_has_ended(&which->link))
            drop(&self->connected, which);
    }
    atomic_store_explicit(&self->has_connected, !TAILQ_EMPTY(&self->connected),
                          memory_order_relaxed);
}

/* If memory is short, the newcomer dials again. */
static void on_accepted(void *context, tt_socket *socket, const void *greeting)
{
    (void)greeting;
    tt_admission *self = context;
    newcomer *which = create_newcomer();
    if (!which) {
        tt_socket_close(socket);
        return;
    }
    which->link.remote = socket;
    TAILQ_INSERT_TAIL(&self->connected, which, next);
    update_connected(self);
}

static tutti_status open_service(tt_admission *self)
{
    tt_bootstrap_handle handle = tt_job_secret(self->job);
    tt_service_options options = {.secret = handle.secret,
                                  .needs_key = handle.secret_source == TT_SECRET_NEEDS_KEY,
                                  .tls = self->team->settings->tls,
                                  .accepted = on_accepted,
                                  .context = self};
    for (int spare = 0;; spare++) {
        tt_contact contact = tt_contact_spare(tt_job_contact(self->job), spare);
        options.name = contact.service;
        options.port = contact.port;
        tutti_status status = tt_service_open(&options, &self->service, &contact);
        if (status != TUTTI_ERR_SYSTEM || errno != EADDRINUSE || spare == TT_MAX_SPARE_PORTS)
            return status;
    }
}

/* ---- Asking ---- */

bool tt_admission_probe(const tt_admission *admission)
{
    return atomic_load_explicit(&admission->has_connected, memory_order_relaxed) ||
           (tt_unix_connect(&admission->probe, &admission->marker) &&
            tt_now() >=
                atomic_load_explicit(&admission->ignores_marker_until, memory_order_relaxed));
}

void tt_admission_pause(tt_admission *admission)
{
    atomic_store_explicit(&admission->ignores_marker_until, tt_now() + MARKER_PAUSE,
                          memory_order_relaxed);
}

static void look_for_newcomers(void *admission, int64_t elapsed)
{
    (void)elapsed;
    const tt_admission *self = admission;
    if (tt_admission_probe(self))
        tt_asks_announce(self->team);
}

/* Ranks that probe together contend in the kernel. So only rank 0 does, at its asks and between
 * them, except at the first ask, which no tick may have come before. */
bool tt_admission_ask(tt_admission *admission)
{
    if (++admission->asks == 1 || admission->team->rank == 0)
        look_for_newcomers(admission, 0);
    return tt_asks_answer(admission->team, admission->asks);
}

/* A team of several ranks keeps the control loop running. */
static void set_ticks(tt_admission *self, int64_t period)
{
    const tt_team *team = self->team;
    if (team->mesh || team->rank != 0 || team->size == 1)
        return;
    tt_loop_lock(&tt_control_loop);
    tt_handler_set_period(&self->ticker, period);
    tt_loop_unlock(&tt_control_loop);
}

/* ---- Opening and closing ---- */

tutti_status tt_admission_open(const tt_team *team, const tt_job *job, tt_admission **admission)
{
    tt_admission *self = malloc(sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate room for newcomers");
    *self = (tt_admission){team, job, tt_job_marker(job), TT_DESCRIPTOR_CLOSED};
    TAILQ_INIT(&self->connected);
    TAILQ_INIT(&self->claimed);
    tutti_status status = tt_unix_open(&self->probe, SOCK_DGRAM);
    if (status != TUTTI_OK) {
        free(self);
        return status;
    }
    if (team->local_rank == 0 && team->settings->transport != TT_TRANSPORT_SHM &&
        open_service(self) != TUTTI_OK)
        tt_log(TT_LOG_INFO, team->rank, "other machines' newcomers cannot call this rank: %s",
               tutti_last_error());
    self->ticker = (tt_handler){&tt_control_loop, self, .tick = look_for_newcomers};
    set_ticks(self, tt_team_period(team, TT_TICK));
    *admission = self;
    return TUTTI_OK;
}

void tt_admission_close(tt_admission *admission)
{
    if (!admission)
        return;
    set_ticks(admission, 0);
    tt_service_close(admission->service);
    drop_all(&admission->connected);
    drop_all(&admission->claimed);
    tt_descriptor_close(&admission->probe);
    free(admission);
}

/* ---- Admitting ---- */

/* A newcomer's queue holds one connection, so one that has been stopped takes no second. */
static newcomer *connect_locally(const tt_admission *self, int index)
{
    newcomer *which = create_newcomer();
    tt_unix_address address = tt_job_newcomer_socket(self->job, index);
    if (which && tt_unix_open(&which->link.local, SOCK_STREAM) == TUTTI_OK &&
        tt_unix_connect(&which->link.local, &address) &&
        tt_unix_peer_is_trusted(which->link.local.number, NULL))
        return which;
    if (which)
        tt_link_close(&which->link);
    free(which);
    return NULL;
}

static int gather(tt_admission *self, int most, newcomer_list *found)
{
    int count = 0;
    if (self->service) {
        tt_loop_lock(&tt_control_loop);
        update_connected(self);
        for (newcomer *which; count < most && (which = TAILQ_FIRST(&self->connected)); count++) {
            TAILQ_REMOVE(&self->connected, which, next);
            TAILQ_INSERT_TAIL(found, which, next);
        }
        update_connected(self);
        tt_loop_unlock(&tt_control_loop);
    }
    for (int index = 0; index < TT_NEWCOMER_SOCKETS && count < most; index++) {
        newcomer *which = connect_locally(self, index);
        if (which)
            TAILQ_INSERT_TAIL(found, which, next);
        count += which != NULL;
    }
    return count;
}

static bool await_reply(newcomer *which, tt_deadline *deadline)
{
    tt_link_state state;
    while ((state = tt_link_receive(&which->link, &which->reply, sizeof which->reply)) ==
               TT_LINK_PENDING &&
           tt_deadline_update(deadline) < REPLY_TIMEOUT)
        poll(&(struct pollfd){tt_link_descriptor(&which->link), POLLIN, 0}, 1, POLL_MS);
    return state == TT_LINK_RECEIVED;
}

tt_claims tt_admission_claim(tt_admission *admission, int most)
{
    tt_asks_reset(admission->team);
    newcomer_list *list = &admission->claimed;
    tt_claims claims = {gather(admission, most, list)};
    const tt_team *team = admission->team;
    tt_admission_query query = {TUTTI_VERSION, tt_link_proof(admission->job, TT_PROOF_OF_RANK),
                                team->rank, team->size, *team->settings};
    newcomer *which;
    TAILQ_FOREACH (which, list, next)
        tt_link_send(&which->link, &query, sizeof query);

    uint64_t proof = tt_link_proof(admission->job, TT_PROOF_OF_NEWCOMER);
    tt_deadline deadline = tt_deadline_start(REPLY_TIMEOUT, 0);
    for (newcomer *following = TAILQ_FIRST(list); (which = following);) {
        following = TAILQ_NEXT(which, next);
        if (await_reply(which, &deadline) && which->reply.proof == proof) {
            claims.spans_machines |= which->link.remote || which->reply.names_machine;
        } else {
            drop(list, which);
            claims.count--;
        }
    }
    return claims;
}

void tt_admission_grant_ranks(tt_admission *admission, int count, tt_admission_grant grant)
{
    newcomer_list *list = &admission->claimed;
    for (newcomer *which = TAILQ_FIRST(list), *following; which; which = following, grant.rank++) {
        following = TAILQ_NEXT(which, next);
        which->rank = grant.rank;
        if (count-- > 0)
            tt_link_send(&which->link, &grant, sizeof grant);
        else
            drop(list, which);
    }
}

int tt_admission_find_loss(tt_admission *admission)
{
    newcomer *which;
    TAILQ_FOREACH (which, &admission->claimed, next)
        if (tt_link_has_ended(&which->link))
            return which->rank;
    return -1;
}

void tt_admission_release(tt_admission *admission)
{
    drop_all(&admission->claimed);
}
