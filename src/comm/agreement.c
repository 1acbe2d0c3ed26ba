/* Finds the call on which ranks disagree. Messages' tags stop a wrong call, but say nothing of who
 * is wrong, and ranks that chose different algorithms may never exchange one. */
#include <inttypes.h>

#include "boot/history.h"
#include "boot/overlay/overlay.h"
#include "comm/comm.h"

/* How long to wait for more ranks to reach the call, so that the majority is known. */
#define PATIENCE (450 * TT_MILLISECOND)
/* For a remote sender's calls to come. */
#define SURVEY_TIME (250 * TT_MILLISECOND)
#define MAX_VERSIONS_SHOWN 6
#define MAX_PLAUSIBLE_BYTES (UINT64_C(1) << 48)

/* A GPU may be far behind its rank's ring, so the call that it is stalled in counts too. */
static bool call_of(const tt_roster *roster, int rank, uint64_t number, tt_signature *call)
{
    if (tt_history_collective(&roster->seats[rank], number, call))
        return true;
    tt_wait wait;
    if (!tt_wait_read(roster, rank, &wait) || wait.stall.call.number != number ||
        !tt_kind_is_collective(wait.stall.call.kind))
        return false;
    *call = wait.stall.call;
    return true;
}

static bool same_call(const tt_signature *a, const tt_signature *b)
{
    return tt_signature_tag(a) == tt_signature_tag(b);
}

typedef struct {
    int made;     /* ranks that are known to have made the call ... */
    int agreeing; /* ... and those that made it as `model` */
    tt_rank_set ranks;
} tally;

static tally count_agreeing(const tt_roster *roster, const tt_signature *model)
{
    tally result = {0};
    for (int rank = 0; rank < roster->size; rank++) {
        tt_signature call;
        if (!call_of(roster, rank, model->number, &call))
            continue;
        result.made++;
        if (same_call(&call, model)) {
            result.agreeing++;
            tt_rank_set_add(&result.ranks, rank);
        }
    }
    return result;
}

static void add_version(tt_text *text, const char *before, const tt_rank_set *ranks,
                        const tt_signature *call)
{
    char described[TT_SIGNATURE_TEXT_BYTES];
    tt_text_add(text, "%s", before);
    tt_text_add_ranks(text, ranks);
    tt_text_add(text, " called %s", tt_signature_describe(call, described));
}

/* The commonest version of the call. Its `agreeing` is 0 if another is as common. */
static tally find_majority(const tt_roster *roster, uint64_t number, tt_signature *model)
{
    tally best = {0};
    bool tied = false;
    for (int rank = 0; rank < roster->size && 2 * best.agreeing <= best.made; rank++) {
        tt_signature call;
        if (tt_rank_set_has(&best.ranks, rank) || !call_of(roster, rank, number, &call))
            continue;
        tally version = count_agreeing(roster, &call);
        tied |= version.agreeing == best.agreeing;
        if (version.agreeing > best.agreeing) {
            best = version;
            *model = call;
            tied = false;
        }
    }
    return tied ? (tally){0} : best;
}

static void raise_collective_mismatch(const tt_roster *roster, uint64_t number)
{
    tt_verdict verdict;
    tt_verdict_start(&verdict, TUTTI_ERR_MISMATCH);
    tt_text_add(&verdict.text, "call %" PRIu64 " does not match", number);
    tt_signature usual;
    tally majority = find_majority(roster, number, &usual);
    tt_rank_set shown = majority.ranks;
    int versions = 0;
    for (int rank = 0; rank < roster->size; rank++) {
        tt_signature call;
        if (tt_rank_set_has(&majority.ranks, rank) || !call_of(roster, rank, number, &call) ||
            (majority.agreeing > 0 && same_call(&call, &usual)))
            continue;
        tt_rank_set_add(&verdict.fault.culprits, rank);
        if (tt_rank_set_has(&shown, rank) || ++versions > MAX_VERSIONS_SHOWN)
            continue;
        tally version = count_agreeing(roster, &call);
        add_version(&verdict.text, versions == 1 ? ": " : "; ", &version.ranks, &call);
        TT_EACH_RANK (alike, &version.ranks)
            tt_rank_set_add(&shown, alike);
    }
    if (versions > MAX_VERSIONS_SHOWN)
        tt_text_add(&verdict.text, "; more ranks differ in other ways");
    if (majority.agreeing > 0)
        add_version(&verdict.text, "; ", &majority.ranks, &usual);
    tt_verdict_raise(&verdict, roster);
}

/* The first collective up to `last` that some rank made differently from this one, or 0. */
static uint64_t find_disagreement(tutti_comm *comm, uint64_t last, bool *everyone_has_made_it)
{
    const tt_roster *roster = &comm->roster;
    uint64_t *agreed = &comm->monitor.agreed_through;
    uint64_t oldest = last > TT_RECENT_CALLS ? last - TT_RECENT_CALLS : 0;
    for (uint64_t number = TT_MAX(*agreed, oldest) + 1; number <= last; number++) {
        tt_signature own;
        if (!call_of(roster, roster->rank, number, &own))
            continue;
        tally version = count_agreeing(roster, &own);
        *everyone_has_made_it = version.made == roster->size;
        if (version.agreeing < version.made)
            return number;
        if (*everyone_has_made_it && number == TT_MAX(*agreed, oldest) + 1)
            *agreed = number;
    }
    return 0;
}

/* Catches calls that differ without stalling anybody, such as a broadcast with two roots. */
static bool differs_from_neighbour(const tt_roster *roster)
{
    const tt_seat *neighbour = &roster->seats[(roster->rank + 1) % roster->size];
    uint64_t own_last = tt_history_started(roster->own);
    uint64_t other_last = tt_history_started(neighbour);
    uint64_t number = TT_MIN(own_last, other_last);
    tt_signature own;
    tt_signature other;
    return tt_history_collective(roster->own, number, &own) &&
           tt_history_collective(neighbour, number, &other) && !same_call(&own, &other);
}

static void add_transfer(tt_text *text, const char *before, int rank, const tt_signature *call,
                         uint64_t bytes)
{
    char described[TT_SIGNATURE_TEXT_BYTES];
    if (call)
        tt_text_add(text, "%srank %d called %s, %" PRIu64 " bytes", before, rank,
                    tt_signature_describe(call, described), bytes);
    else
        tt_text_add(text, "%srank %d gave %" PRIu64 " bytes", before, rank, bytes);
}

static void describe_transfer(const tt_roster *roster, const tt_stall *stall, tt_text *text)
{
    const tt_signature *own = &stall->call;
    uint64_t bytes = tt_signature_bytes(own);
    tt_signature other;
    bool known =
        tt_history_transfer(&roster->seats[stall->peer], own->kind == TT_SEND ? TT_RECV : TT_SEND,
                            roster->rank, own->number, &other);
    uint64_t other_bytes =
        known ? tt_signature_bytes(&other) : bytes + stall->seen_tag - stall->due_tag;
    tt_text_add(text, "message %" PRIu64 " does not match", own->number);
    if (other_bytes < MAX_PLAUSIBLE_BYTES)
        add_transfer(text, ": ", stall->peer, known ? &other : NULL, other_bytes);
    else
        tt_text_add(text, ": rank %d is at another message", stall->peer);
    add_transfer(text, "; ", roster->rank, own, bytes);
}

static void describe_collective(const tt_roster *roster, const tt_stall *stall, tt_text *text)
{
    char described[TT_SIGNATURE_TEXT_BYTES];
    uint64_t sent = stall->due_bytes + stall->seen_tag - stall->due_tag;
    tt_text_add(text, "call %" PRIu64 " does not match: rank %d called %s", stall->call.number,
                roster->rank, tt_signature_describe(&stall->call, described));
    tt_wait other;
    if (stall->call.kind == TT_ALLTOALLV && sent < MAX_PLAUSIBLE_BYTES) {
        tt_text_add(text, " for %" PRIu64 " bytes from rank %d, which sends it %" PRIu64 " bytes",
                    stall->due_bytes, stall->peer, sent);
    } else if (tt_wait_read(roster, stall->peer, &other) &&
               !same_call(&other.stall.call, &stall->call)) {
        tt_text_add(text, "; rank %d is in ", stall->peer);
        tt_text_add_call(text, &other.stall.call);
    } else {
        tt_text_add(text, "; rank %d sent data of another call, made too long ago to be shown",
                    stall->peer);
    }
}

/* What is left when the rings do not explain a refused message. */
static void raise_refusal(const tt_roster *roster, const tt_stall *stall)
{
    tt_verdict verdict;
    tt_verdict_start(&verdict, TUTTI_ERR_MISMATCH);
    tt_rank_set_add(&verdict.fault.culprits, roster->rank);
    tt_rank_set_add(&verdict.fault.culprits, stall->peer);
    if (tt_kind_is_collective(stall->call.kind))
        describe_collective(roster, stall, &verdict.text);
    else
        describe_transfer(roster, stall, &verdict.text);
    tt_verdict_raise(&verdict, roster);
}

bool tt_agreement_check(tutti_comm *comm, const tt_wait *wait, int64_t elapsed)
{
    const tt_roster *roster = &comm->roster;
    tt_monitor *monitor = &comm->monitor;
    bool in_collective = wait && tt_kind_is_collective(wait->stall.call.kind);
    bool refused = wait && wait->stall.refused && wait->stall.peer >= 0;
    bool complete = false;
    uint64_t number = 0;
    if (wait || differs_from_neighbour(roster))
        number = find_disagreement(
            comm, in_collective ? wait->stall.call.number : tt_history_started(roster->own),
            &complete);
    if (number == 0 && !refused) {
        monitor->disagreed_for = 0;
        return false;
    }
    monitor->disagreed_for += elapsed;
    if (roster->overlay)
        tt_overlay_survey(roster->overlay, true);
    /* A collective's is later, so that a rank whose ring does explain it comes first. */
    int64_t refusal_after =
        in_collective ? PATIENCE + 3 * TT_CONTROL_TICK : (roster->overlay ? SURVEY_TIME : 0);
    if (number != 0 && (complete || monitor->disagreed_for >= PATIENCE))
        raise_collective_mismatch(roster, number);
    else if (number == 0 && monitor->disagreed_for >= refusal_after)
        raise_refusal(roster, &wait->stall);
    return true;
}
