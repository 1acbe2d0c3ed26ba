/* GPUDirect RDMA in the libfabric transport, over the strict provider. */
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>

#include "base/clock.h"
#include "comm/comm.h"
#include "transport/fabric/state.h"
#include "transport/gpudirect_rank.h"
#include "transport/remote_state.h"
#include "transport/strict_provider.h"

#define MESSAGES 80 /* more than it takes for a lane's numbers to wrap around */
#define ENDLESS UINT_MAX

static strict_counts *strict;

/* libfabric never frees its record of a half-made connection, which an abort may leave. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libfabric.so\n";
}

static proxy_rank join(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    return proxy_open(comm);
}

static proxy_rank join_with_gpu(const rank_context *self)
{
    proxy_rank proxy = join(self);
    CHECK(proxy_obstacle(&proxy) == NULL);
    CHECK_OK(proxy_add_gpu(&proxy, true, strict->needs_flush));
    CHECK(proxy_gpudirect_to(&proxy, 1 - self->rank) == TT_GPUDIRECT_YES);
    return proxy;
}

static void leave(const proxy_rank *proxy)
{
    proxy_close(proxy);
    CHECK(strict->open_endpoints == 0 && strict->open_regions == 0);
}

static void exchange(const proxy_rank *proxy, unsigned count, slot_kind from, slot_kind into)
{
    CHECK(proxy_run(proxy, (proxy_traffic){1 - proxy->rank, count, count, from, into}));
}

/* Holds the transport until both ranks do, so that no message comes before its receive. */
static void exchange_in_step(const rank_context *self, const proxy_rank *proxy, slot_kind from,
                             slot_kind into)
{
    for (int round = 0; round < MESSAGES / SLOTS; round++)
        CHECK(proxy_run(proxy, (proxy_traffic){1 - self->rank, SLOTS, SLOTS, from, into, self}));
}

/* ---- Where the data goes ---- */

static void gpu_to_gpu(const rank_context *self)
{
    proxy_rank proxy = join_with_gpu(self);
    long registrations = strict->registrations;
    exchange_in_step(self, &proxy, IN_GPU, IN_GPU);
    CHECK(strict->reads_from_gpu == MESSAGES && strict->reads_into_gpu == MESSAGES);
    CHECK(strict->needs_flush ? strict->flushes > 0 && strict->flushes <= MESSAGES
                              : strict->flushes == 0);
    CHECK(strict->registrations == registrations && strict->dmabuf_registrations == 1);
    /* The faster rank's next messages would be counted too. */
    ranks_barrier(self);
    exchange(&proxy, MESSAGES, IN_GPU, IN_GPU);
    check_usable(proxy.comm);
    leave(&proxy);
}

/* Rank 1 has host slots, since its GPU's could not be registered. */
static void gpu_to_host_and_back(const rank_context *self)
{
    bool has_slots = self->rank == 0;
    strict->fails_gpu_registration = !has_slots;
    proxy_rank proxy = join(self);
    if (has_slots)
        CHECK_OK(proxy_add_gpu(&proxy, true, true));
    else
        CHECK_REFUSED(proxy_add_gpu(&proxy, true, true), TUTTI_ERR_SYSTEM, "GPU memory with");
    CHECK(proxy_gpudirect_to(&proxy, 1 - self->rank) ==
          (has_slots ? TT_GPUDIRECT_YES : TT_GPUDIRECT_NO));
    long registrations = strict->registrations;
    slot_kind kind = has_slots ? IN_GPU : IN_HOST;
    exchange_in_step(self, &proxy, kind, kind);
    CHECK(strict->reads_from_gpu == (has_slots ? 0 : MESSAGES));
    CHECK(strict->reads_into_gpu == 0 && strict->flushes == 0);
    CHECK(strict->registrations == registrations);
    leave(&proxy);
}

static void await_failure(const proxy_rank *proxy, const char *words)
{
    while (!tt_team_failed(&proxy->comm->team))
        if (!tt_remote_progress(proxy->remote, -1))
            sched_yield();
    CHECK_REFUSED(tt_team_error(&proxy->comm->team), TUTTI_ERR_SYSTEM, words);
}

static void a_peer_without_a_gpu(const rank_context *self)
{
    has_gpu_at_init = self->rank == 0;
    proxy_rank proxy = join(self);
    if (has_gpu_at_init)
        CHECK_OK(proxy_add_gpu(&proxy, true, false));
    else
        CHECK_CONTAINS(proxy_obstacle(&proxy), "no GPU at init");
    CHECK(proxy_gpudirect_to(&proxy, 1 - self->rank) == TT_GPUDIRECT_NO);
    exchange(&proxy, SLOTS, IN_HOST, IN_HOST);
    ranks_barrier(self);
    tt_remote_enter(proxy.remote);
    if (has_gpu_at_init)
        proxy_send(&proxy, 1, proxy.gpu, SLOT_BYTES);
    await_failure(&proxy, "rank 1 cannot fetch");
    tt_remote_leave(proxy.remote);
    leave(&proxy);
}

/* ---- Timing ---- */

/* The receiver is between calls until all is sent. */
static void a_late_receiver(const rank_context *self)
{
    proxy_rank proxy = join_with_gpu(self);
    if (self->rank == 0)
        CHECK(proxy_run(&proxy, (proxy_traffic){1, .sends = SLOTS, .from = IN_GPU}));
    ranks_barrier(self);
    if (self->rank == 1) {
        CHECK(proxy_run(&proxy, (proxy_traffic){0, .receives = SLOTS, .into = IN_LANE}));
        CHECK(strict->reads_from_gpu == SLOTS && strict->reads_into_gpu == 0);
    }
    leave(&proxy);
}

/* The sender keeps still once its announcement has come, so nothing but the transport's own timer
 * can end the receiver's sleep. */
static void a_sleeping_receiver(const rank_context *self)
{
    _Atomic bool *has_come = self->shared;
    proxy_rank proxy = join_with_gpu(self);
    tt_remote *remote = proxy.remote;
    tt_remote_enter(remote);
    ranks_barrier(self);
    if (self->rank == 0)
        proxy_send(&proxy, 1, proxy.gpu, SLOT_BYTES);
    while (!*has_come) {
        if (!tt_remote_progress(remote, -1))
            sched_yield();
        if (!STAILQ_EMPTY(&remote->network->unexpected) || strict->reads_from_gpu > 0)
            *has_come = true;
    }
    ranks_barrier(self);
    /* Beyond whatever else may still wake it. */
    tt_operation *waiting = STAILQ_FIRST(&remote->network->unexpected);
    if (waiting)
        waiting->deadline = tt_now() + 100 * TT_MILLISECOND;
    struct pollfd watched = {remote->network->timer.number, POLLIN};
    while (self->rank == 1 && strict->reads_from_gpu == 0) {
        CHECK(!tt_remote_may_sleep(remote) || poll(&watched, 1, 20000) == 1);
        tt_remote_progress(remote, -1);
    }
    ranks_barrier(self);
    tt_remote_leave(remote);
    leave(&proxy);
}

/* The receiver leaves as soon as it has the data, but the sender still needs its answer. */
static void the_receiver_leaves_at_once(const rank_context *self)
{
    proxy_rank proxy = join_with_gpu(self);
    exchange(&proxy, 1, IN_GPU, IN_GPU);
    ranks_barrier(self);
    strict->stalls_sends = self->rank == 1;
    unsigned sends = self->rank == 0 ? SLOTS : 0;
    CHECK(proxy_run(&proxy, (proxy_traffic){1 - self->rank, sends, SLOTS - sends, IN_GPU, IN_GPU}));
    strict->stalls_sends = false;
    leave(&proxy);
}

static void *abort_in_flight(void *comm)
{
    long reads = strict->reads_from_gpu;
    while (strict->reads_from_gpu < reads + 2 * SLOTS)
        sleep_microseconds(100);
    tutti_abort(comm);
    return NULL;
}

static void aborts_in_flight(const rank_context *self)
{
    proxy_rank proxy = join(self);
    for (int round = 0; round < 3; round++) {
        bool aborts = self->rank == round % 2;
        pthread_t thread;
        CHECK_OK(proxy_add_gpu(&proxy, true, true));
        CHECK(!aborts || pthread_create(&thread, NULL, abort_in_flight, proxy.comm) == 0);
        CHECK(
            !proxy_run(&proxy, (proxy_traffic){1 - self->rank, ENDLESS, ENDLESS, IN_GPU, IN_GPU}));
        CHECK_STATUS(tt_team_error(&proxy.comm->team), TUTTI_ERR_ABORTED);
        /* The slots are the proxy's again. */
        CHECK(strict->open_endpoints == 0 && strict->open_regions == 0);
        CHECK(!aborts || pthread_join(thread, NULL) == 0);
        tutti_comm *next;
        CHECK_OK(tutti_shrink(proxy.comm, NULL, 0, &next));
        proxy_close(&proxy);
        proxy = proxy_open(next);
    }
    check_usable(proxy.comm);
    leave(&proxy);
}

static void a_flush_that_never_ends(const rank_context *self)
{
    set_variable("TUTTI_PEER_TIMEOUT", "2");
    strict->stalls_flushes = true;
    proxy_rank proxy = join_with_gpu(self);
    /* The send ends with the read, but the message is never delivered. */
    if (self->rank == 0)
        CHECK(proxy_run(&proxy, (proxy_traffic){1, .sends = 1, .from = IN_GPU, .start = self}));
    else
        CHECK(!proxy_run(&proxy, (proxy_traffic){0, .receives = 1, .into = IN_GPU, .start = self}));
    ranks_barrier(self);
    tt_remote_enter(proxy.remote);
    await_failure(&proxy, "has not flushed");
    tt_remote_leave(proxy.remote);
    leave(&proxy);
}

static void a_refused_read(const rank_context *self)
{
    proxy_rank proxy = join_with_gpu(self);
    unsigned sends = self->rank == 0;
    CHECK(!proxy_run(&proxy, (proxy_traffic){1 - self->rank, sends, 1 - sends, IN_GPU, IN_GPU}));
    CHECK_REFUSED(tt_team_error(&proxy.comm->team), TUTTI_ERR_SYSTEM, "a read of GPU memory");
    leave(&proxy);
}

static void two_communicators(const rank_context *self)
{
    proxy_rank first = join_with_gpu(self);
    tutti_comm *comm;
    CHECK_OK(tutti_split(first.comm, 0, self->rank, &comm, NULL));
    proxy_rank second = proxy_open(comm);
    CHECK_OK(proxy_add_gpu(&second, true, true));
    CHECK(strict->open_endpoints == 2);
    exchange(&first, SLOTS, IN_GPU, IN_GPU);
    exchange(&second, SLOTS, IN_GPU, IN_GPU);
    proxy_close(&first);
    exchange(&second, SLOTS, IN_GPU, IN_GPU);
    CHECK(strict->reads_from_gpu == 3L * SLOTS);
    leave(&second);
}

/* ---- Setting up ---- */

static void registers_by_address(const rank_context *self)
{
    bool has_dmabuf = strict->declines_dmabuf || strict->predates_dmabuf;
    proxy_rank proxy = join(self);
    CHECK_OK(proxy_add_gpu(&proxy, has_dmabuf, true));
    CHECK(strict->cuda_registrations == 1 && strict->dmabuf_registrations == 0);
    CHECK_REFUSED(proxy_add_gpu(&proxy, true, true), TUTTI_ERR_UNSUPPORTED, "only one");
    exchange_in_step(self, &proxy, IN_GPU, IN_GPU);
    CHECK(strict->reads_into_gpu == MESSAGES);
    leave(&proxy);
}

static void has_obstacle(const rank_context *self)
{
    proxy_rank proxy = join(self);
    CHECK_CONTAINS(proxy_obstacle(&proxy), (const char *)self->argument);
    CHECK_REFUSED(proxy_add_gpu(&proxy, true, false), TUTTI_ERR_UNSUPPORTED,
                  (const char *)self->argument);
    CHECK(proxy_gpudirect_to(&proxy, 1 - self->rank) == TT_GPUDIRECT_NO);
    exchange(&proxy, SLOTS, IN_HOST, IN_HOST);
    proxy_close(&proxy);
}

static void levels_limit_the_distance(const rank_context *self)
{
    static const char *const remedies[] = {"=pix", "=pxb", "=phb", "=sys", "=sys"};
    tt_pci_distance farthest = *(const tt_pci_distance *)self->argument;
    proxy_rank proxy = join(self);
    for (distance_to_nic = 0; distance_to_nic <= TT_PCI_UNLISTED; distance_to_nic++)
        if (distance_to_nic <= farthest)
            CHECK(proxy_obstacle(&proxy) == NULL);
        else
            CHECK_CONTAINS(proxy_obstacle(&proxy), remedies[distance_to_nic]);
    leave(&proxy);
}

static void run(rank_body *body, const void *argument)
{
    ranks_run_with(&(rank_options){2, AS_PROCESSES, argument, .no_comm = true}, body);
}

static void run_with(_Atomic bool *toggle, rank_body *body, const void *argument)
{
    *toggle = true;
    run(body, argument);
    *toggle = false;
}

static void check_levels(void)
{
    static const struct {
        const char *name;
        tt_pci_distance farthest;
    } levels[] = {{"auto", TT_PCI_SWITCHES},
                  {"pix", TT_PCI_ONE_SWITCH},
                  {"phb", TT_PCI_HOST_BRIDGE},
                  {"sys", TT_PCI_UNLISTED}};
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        set_variable("TUTTI_GDR_LEVEL", levels[i].name);
        run(levels_limit_the_distance, &levels[i].farthest);
    }
    set_variable("TUTTI_GDR_LEVEL", "off");
    run(has_obstacle, "TUTTI_GDR_LEVEL is off");
    set_variable("TUTTI_GDR_LEVEL", "nvl");
    run(has_obstacle, "TUTTI_GDR_LEVEL is nvl");
    set_variable("TUTTI_GDR_LEVEL", NULL);
}

int main(void)
{
    set_variable("TUTTI_TRANSPORT", "fabric");
    set_variable("FI_PROVIDER", "tcp");
    /* Or rxm clears 85 MiB for each endpoint. */
    set_variable("FI_OFI_RXM_MSG_RX_SIZE", "128");
    run(has_obstacle, "has no RDMA");

    void *provider = dlopen(STRICT_PROVIDER, RTLD_NOW);
    CHECK(provider && (strict = dlsym(provider, "strict_provider_counts")));
    check_levels();
    run_with(&strict->declines_hmem, has_obstacle, "offers no FI_HMEM");
    strict->without_rxm = true;
    run_with(&strict->declines_p2p, has_obstacle, "no peer-to-peer");
    strict->without_rxm = false;
    run(gpu_to_gpu, NULL);
    run(a_peer_without_a_gpu, NULL);
    run(the_receiver_leaves_at_once, NULL);

    strict->needs_flush = true;
    run(gpu_to_gpu, NULL);
    run_with(&strict->without_rxm, gpu_to_gpu, NULL);
    run(gpu_to_host_and_back, NULL);
    run(registers_by_address, NULL);
    run_with(&strict->declines_dmabuf, registers_by_address, NULL);
    run_with(&strict->predates_dmabuf, registers_by_address, NULL);
    run(a_late_receiver, NULL);
    run_with(&strict->allows_sleep, a_late_receiver, NULL);
    run_with(&strict->allows_sleep, a_sleeping_receiver, NULL);
    run(two_communicators, NULL);
    run(aborts_in_flight, NULL);
    run_with(&strict->garbles_keys, a_refused_read, NULL);
    run(a_flush_that_never_ends, NULL);
    return 0;
}
