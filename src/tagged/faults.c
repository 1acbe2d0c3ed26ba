/* Ends the requests that can no longer succeed. A rank that has left in good order fails only those
 * that need it. One that has crashed or is shrinking fails the communicator, but only once a
 * request needs it. */
#include "control/votes.h"
#include "tagged/state.h"

/* Checks for which a rank must have been gone without a packet. All that a local one has sent is
 * read between two checks, but a remote one's data may still be on its way. */
#define LOCAL_CHECKS 2
#define REMOTE_CHECKS 6

static bool fail_queue(tt_requests *queue, tutti_status status, const char *message)
{
    bool had_any = !TAILQ_EMPTY(queue);
    for (tt_tagged_request *request; (request = TAILQ_FIRST(queue));) {
        char call[TT_SIGNATURE_TEXT_BYTES];
        tt_tagged_set_error(request, status, "%s; this stops %s", message,
                            tt_signature_describe(&request->args.call, call));
        tt_tagged_end(request);
    }
    return had_any;
}

static void fail_with_sticky_error(tt_requests *queue, const tt_fault *fault)
{
    for (tt_tagged_request *request; (request = TAILQ_FIRST(queue));) {
        tt_tagged_set_error(request, fault->status, "%s", fault->message);
        tt_tagged_end(request);
    }
}

void tt_tagged_fail_all(tt_tagged *tagged)
{
    const tt_fault *fault = tt_team_fault(tagged->team);
    /* Some of them may point at this rank's own sends. */
    tt_tagged_drop_unexpected(tagged);
    fail_with_sticky_error(&tagged->from_any, fault);
    for (int rank = 0; tagged->pending > 0; rank++)
        for (tt_stage stage = 0; tagged->peers[rank] && stage < TT_STAGES; stage++)
            fail_with_sticky_error(&tagged->peers[rank]->queues[stage], fault);
    tagged->has_failed = true;
}

bool tt_tagged_fail_unmatched(tt_tagged_peer *peer)
{
    char message[64];
    tt_text text = tt_text_start(message, sizeof message);
    tt_text_add(&text, "rank %d is destroying its communicator", peer->rank);
    bool had_any = fail_queue(&peer->queues[TT_ANNOUNCED], TUTTI_ERR_PEER_LOST, message);
    return fail_queue(&peer->queues[TT_QUEUED], TUTTI_ERR_PEER_LOST, message) || had_any;
}

static bool is_shrinking(const tt_tagged *tagged, int rank)
{
    return tt_votes_latest(tagged->team, rank) != 0 && !tt_team_gone(tagged->team, rank);
}

/* Whether a request that needs this rank fails the communicator. */
static bool is_fatal(const tt_tagged *tagged, int rank)
{
    return tt_liveness_has_crashed(tagged->monitor, rank) || is_shrinking(tagged, rank);
}

static bool is_lost(const tt_tagged *tagged, int rank)
{
    return tt_team_gone(tagged->team, rank) || is_fatal(tagged, rank);
}

/* Counts a check, and says whether there have been enough. A call may stay in the transport for
 * long without reading from the network, so such checks do not count. */
static bool count_check(const tt_tagged *tagged, int *checks, bool is_remote)
{
    int needed = is_remote ? REMOTE_CHECKS : LOCAL_CHECKS;
    *checks += *checks < needed && (!is_remote || tagged->has_read_network);
    return *checks >= needed && (!is_remote || tagged->has_read_network);
}

/* The network may still use these requests' buffers, and only a fault halts it. */
static bool is_in_transfer(const tt_tagged *tagged, const tt_tagged_peer *peer)
{
    const tt_tagged_request *request;
    TAILQ_FOREACH (request, &peer->queues[TT_LEAVING], link)
        if (request->moved > 0)
            return true;
    return tt_tagged_is_remote(tagged, peer) &&
           !(TAILQ_EMPTY(&peer->queues[TT_SENDING]) && TAILQ_EMPTY(&peer->queues[TT_RECEIVING]));
}

static void describe_loss(const tt_tagged *tagged, const tt_rank_set *lost, tt_diagnosis *diagnosis)
{
    bool is_deliberate = is_shrinking(tagged, tt_rank_set_next(lost, 0));
    tt_diagnosis_start(diagnosis, is_deliberate ? TUTTI_ERR_ABORTED : TUTTI_ERR_PEER_LOST);
    tt_liveness_describe(tagged->monitor, lost, diagnosis);
}

static void raise_loss(const tt_tagged *tagged, int rank)
{
    /* Ranks that shrink once another has crashed are not the cause. */
    tt_liveness_raise_any(tagged->monitor);
    tt_rank_set lost = {{0}};
    tt_rank_set_add(&lost, rank);
    tt_diagnosis diagnosis;
    describe_loss(tagged, &lost, &diagnosis);
    tt_diagnosis_raise(&diagnosis, tagged->team);
}

static bool check_peer(tt_tagged *tagged, tt_tagged_peer *peer)
{
    if (peer->requests == 0 || !is_lost(tagged, peer->rank) ||
        !count_check(tagged, &peer->silent_checks, tt_tagged_is_remote(tagged, peer)))
        return false;
    if (is_fatal(tagged, peer->rank) || is_in_transfer(tagged, peer)) {
        raise_loss(tagged, peer->rank);
        return true;
    }
    tt_rank_set lost = {{0}};
    tt_rank_set_add(&lost, peer->rank);
    tt_diagnosis diagnosis;
    describe_loss(tagged, &lost, &diagnosis);
    for (tt_stage stage = 0; stage < TT_STAGES; stage++)
        fail_queue(&peer->queues[stage], TUTTI_ERR_PEER_LOST, diagnosis.fault.message);
    return true;
}

/* A rank that has crashed may be the one that was to send, as MPI's fault tolerance has it. */
static bool check_any_source(tt_tagged *tagged)
{
    const tt_team *team = tagged->team;
    tt_rank_set lost = {{0}};
    for (int rank = 0; rank < team->size; rank++) {
        if (rank == team->rank || !is_lost(tagged, rank))
            continue;
        tt_rank_set_add(&lost, rank);
        if (!is_fatal(tagged, rank))
            continue;
        /* A count of its own, since other ranks' packets must not put it off for ever. */
        bool is_due = count_check(tagged, &tagged->crash_checks, team->mesh);
        if (is_due)
            raise_loss(tagged, rank);
        return is_due;
    }
    if (tt_rank_set_count(&lost) < team->size - 1 ||
        !count_check(tagged, &tagged->any_source_checks, team->mesh))
        return false;
    tt_diagnosis diagnosis;
    describe_loss(tagged, &lost, &diagnosis);
    return fail_queue(&tagged->from_any, TUTTI_ERR_PEER_LOST, diagnosis.fault.message);
}

bool tt_tagged_check_peers(tt_tagged *tagged, int64_t now)
{
    if (now - tagged->checked_at < TT_TICK || tagged->team->size == 1 ||
        tt_team_failed(tagged->team))
        return false;
    tagged->checked_at = now;
    tt_monitor_request(tagged->monitor);
    bool ended_any = !TAILQ_EMPTY(&tagged->from_any) && check_any_source(tagged);
    tt_tagged_peer *peer;
    LIST_FOREACH (peer, &tagged->local_peers, link)
        ended_any |= check_peer(tagged, peer);
    LIST_FOREACH (peer, &tagged->remote_peers, link)
        ended_any |= check_peer(tagged, peer);
    tagged->has_read_network = false;
    return ended_any;
}
