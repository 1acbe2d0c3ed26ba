/* A newcomer's side of tutti_grow. Until the members have confirmed the grown communicator, they
 * may drop it, and this process must not take it for the job. So after any failure it leaves that
 * communicator, and waits to be admitted again. */
#include "bootstrap/grow/newcomer.h"
#include "base/log.h"
#include "comm/comm.h"

/* One may be due to a member that was stopped. More would hold up the job again and again. */
#define MAX_TIMEOUTS 2

struct tt_search {
    tt_job_location location;
    tt_newcomer newcomer;
};

tutti_status tt_newcomer_create(const tt_options *options, const tt_job_location *location,
                                tutti_comm **result)
{
    struct tt_search *search = malloc(sizeof *search);
    if (!search)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    tt_bootstrap_args entry = {.rank = -1, .size = -1, .handle.job = location->job};
    tutti_status status = tt_comm_create(TT_FROM_JOIN, options, &entry, NULL, NULL, result);
    if (status != TUTTI_OK) {
        free(search);
        return status;
    }
    tutti_comm *comm = *result;
    *search = (struct tt_search){
        *location,
        {&search->location, &comm->options.settings, &comm->attributes, &comm->aborted,
         tt_deadline_start(0, options->settings.warn_after), TT_LINK_CLOSED}};
    comm->search = search;
    return TUTTI_OK;
}

bool tt_newcomer_is_abandoned(tutti_comm *comm, tt_fault *fault)
{
    if (!tt_link_has_ended(&comm->search->newcomer.link))
        return false;
    *fault = tt_fault_from_error(
        TT_FAIL(TUTTI_ERR_PEER_LOST, "rank %d lost the rank that was admitting it", comm->rank),
        -1);
    return true;
}

static tutti_status take_rank(tutti_comm *comm)
{
    tt_admission_grant grant;
    TT_TRY(tt_newcomer_await_grant(&comm->search->newcomer, &grant));
    comm->job.needs_key = grant.needs_key;
    TT_TRY(tt_grant_read(&comm->job, &grant, &comm->entry, &comm->parent_ranks));
    comm->rank = grant.rank;
    comm->size = grant.size;
    comm->parent_calls = grant.parent_calls;
    tt_world *world = comm->monitor.world;
    int offset = grant.parent_world_size - grant.parent_size;
    world->rank = (offset + grant.rank) % TT_MAX_RANKS;
    /* Relaxed: see tt_world. */
    atomic_store_explicit(&world->size, (offset + grant.size) % TT_MAX_RANKS, memory_order_relaxed);
    return TUTTI_OK;
}

static void set_confirming(tutti_comm *comm, bool is_confirming)
{
    pthread_mutex_lock(&comm->join_lock);
    comm->is_confirming = is_confirming;
    if (is_confirming && atomic_load(&comm->aborted))
        tt_comm_raise_abort(comm);
    pthread_mutex_unlock(&comm->join_lock);
}

static tutti_status try_to_join(tutti_comm *comm)
{
    tutti_status status = tt_comm_bootstrap(comm);
    if (status == TUTTI_OK) {
        set_confirming(comm, true);
        status = tt_comm_grow_barrier(comm);
        if (status == TUTTI_OK)
            status = tt_comm_grow_barrier(comm);
        set_confirming(comm, false);
    }
    if (status != TUTTI_OK && comm->team.own)
        comm->join_fault = *tt_team_fault(&comm->team);
    return status;
}

static void give_up_rank(tutti_comm *comm)
{
    tt_comm_undo_bootstrap(comm);
    free(comm->parent_ranks);
    comm->parent_ranks = NULL;
    comm->parent_calls = 0;
    comm->rank = comm->size = -1;
}

/* Such a failure would recur, and hold up the job each time. */
static bool is_own_fault(const tutti_comm *comm)
{
    const tt_fault *fault = &comm->join_fault;
    return fault->status != TUTTI_ERR_PEER_LOST && fault->status != TUTTI_ERR_TIMEOUT &&
           tt_rank_set_has(&fault->culprits, comm->rank);
}

tutti_status tt_newcomer_join(tutti_comm *comm)
{
    tt_link *link = &comm->search->newcomer.link;
    tutti_status status;
    for (int timeouts = 0; (status = take_rank(comm)) == TUTTI_OK;) {
        int64_t began = tt_now();
        if (try_to_join(comm) == TUTTI_OK) {
            tt_link_close(link);
            tt_job_events_report_admission(&comm->options.settings);
            return TUTTI_OK;
        }
        comm->search->newcomer.deadline.waited += tt_now() - began;
        timeouts += comm->join_fault.status == TUTTI_ERR_TIMEOUT;
        bool is_final = is_own_fault(comm) || timeouts == MAX_TIMEOUTS;
        give_up_rank(comm);
        tt_link_close(link);
        if (is_final) {
            status = TT_FAIL(comm->join_fault.status, "%s", comm->join_fault.message);
            break;
        }
        tt_log(TT_LOG_INFO, -1, "an admission has failed, so waiting for the next: %s",
               comm->join_fault.message);
    }
    comm->join_fault = tt_fault_from_error(status, -1);
    tt_link_close(link);
    return status;
}
