/* Finds the call on which ranks differ. Message tags stop a wrong call, but do not say which rank
 * is wrong, and ranks that chose different algorithms may never exchange a message. */
#include <inttypes.h>

#include "control/description.h"
#include "control/history.h"
#include "control/mesh/mesh.h"
#include "health/monitor.h"

/* How long to wait for more ranks to reach the call, so that the majority is known. */
#define MAJORITY_TIMEOUT (450 * TT_MILLISECOND)
/* Time for a remote sender's call history to arrive. */
#define STATUS_EXCHANGE_TIME (250 * TT_MILLISECOND)
#define MAX_VARIANTS_SHOWN 6
#define MAX_PLAUSIBLE_BYTES (UINT64_C(1) << 48)

/* The call that a GPU is stalled in may have left its rank's history already. */
static bool call_of(const tt_team *team, int rank, uint64_t number, tt_signature *call)
{
    if (tt_history_collective(&team->states[rank], number, call))
        return true;
    tt_wait wait;
    if (!tt_wait_read(team, rank, &wait) || wait.stall.call.number != number ||
        !tt_kind_is_collective(wait.stall.call.kind))
        return false;
    *call = wait.stall.call;
    return true;
}

static bool calls_match(const tt_signature *a, const tt_signature *b)
{
    if (a->skip || b->skip)
        return a->skip && b->skip;
    return tt_tags_match(tt_signature_tag(a), tt_signature_tag(b));
}

/* Whether both have the same description in a message. */
static bool same_variant(const tt_signature *a, const tt_signature *b)
{
    if (a->skip || b->skip)
        return a->skip == b->skip && a->kind == b->kind;
    return tt_signature_tag(a) == tt_signature_tag(b);
}

/* The ranks that made a call with the same arguments. */
typedef struct {
    tt_signature call;
    int count;
    tt_rank_set ranks;
} variant;

static variant variant_of(const tt_team *team, const tt_signature *model)
{
    variant result = {*model};
    for (int rank = 0; rank < team->size; rank++) {
        tt_signature call;
        if (call_of(team, rank, model->number, &call) && same_variant(&call, model)) {
            result.count++;
            tt_rank_set_add(&result.ranks, rank);
        }
    }
    return result;
}

static void add_call(tt_text *text, const tt_team *team, int rank, const tt_signature *call)
{
    char described[TT_SIGNATURE_TEXT_BYTES];
    tt_text_add(text, " called %s", tt_signature_describe(call, described));
    tt_text_add_description(text, &team->states[rank], call->description);
}

static void add_variant(tt_text *text, const char *before, const tt_team *team, const variant *made)
{
    tt_text_add(text, "%s", before);
    tt_text_add_ranks(text, &made->ranks);
    add_call(text, team, TT_MAX(tt_rank_set_next(&made->ranks, 0), 0), &made->call);
}

/* The most common variant of the call, apart from skips that stand for a call left out. Its count
 * is 0 if it ties with a variant that it does not match. */
static variant find_majority(const tt_team *team, uint64_t number)
{
    variant best = {0};
    bool tied = false;
    for (int rank = 0; rank < team->size && 2 * best.count <= team->size; rank++) {
        tt_signature call;
        if (tt_rank_set_has(&best.ranks, rank) || !call_of(team, rank, number, &call) ||
            (call.skip && call.skip != TT_SKIP_GROW))
            continue;
        variant other = variant_of(team, &call);
        tied |= other.count == best.count && !calls_match(&call, &best.call);
        if (other.count > best.count) {
            best = other;
            tied = false;
        }
    }
    return tied ? (variant){0} : best;
}

/* The ranks whose call does not match the majority's. If there is no majority, or it matches any
 * type and shape, all ranks whose call differs from it. */
static tt_rank_set find_culprits(const tt_team *team, uint64_t number, const variant *majority)
{
    tt_rank_set mismatched = {{0}};
    tt_rank_set different = {{0}};
    for (int rank = 0; rank < team->size; rank++) {
        tt_signature call;
        if (!call_of(team, rank, number, &call) ||
            (majority->count > 0 && same_variant(&call, &majority->call)))
            continue;
        tt_rank_set_add(&different, rank);
        if (majority->count == 0 || !calls_match(&call, &majority->call))
            tt_rank_set_add(&mismatched, rank);
    }
    return tt_rank_set_count(&mismatched) > 0 ? mismatched : different;
}

static void raise_collective_mismatch(const tt_team *team, uint64_t number)
{
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_MISMATCH);
    tt_text_add(&diagnosis.text, "call %" PRIu64 " does not match", number);
    variant majority = find_majority(team, number);
    diagnosis.fault.culprits = find_culprits(team, number, &majority);
    tt_rank_set shown = {{0}};
    int variants = 0;
    TT_EACH_RANK (rank, &diagnosis.fault.culprits) {
        tt_signature call;
        if (tt_rank_set_has(&shown, rank) || !call_of(team, rank, number, &call) ||
            ++variants > MAX_VARIANTS_SHOWN)
            continue;
        variant made = variant_of(team, &call);
        add_variant(&diagnosis.text, variants == 1 ? ": " : "; ", team, &made);
        TT_EACH_RANK (alike, &made.ranks)
            tt_rank_set_add(&shown, alike);
    }
    if (variants > MAX_VARIANTS_SHOWN)
        tt_text_add(&diagnosis.text, "; more ranks differ in other ways");
    if (majority.count > 0)
        add_variant(&diagnosis.text, "; ", team, &majority);
    tt_diagnosis_raise(&diagnosis, team);
}

/* Whether all ranks that are known to have made this call match it, and each other. */
static bool all_match(const tt_team *team, tt_signature model, bool *everyone_has_made_it)
{
    bool match = true;
    int made = 0;
    for (int rank = 0; rank < team->size; rank++) {
        tt_signature call;
        if (!call_of(team, rank, model.number, &call))
            continue;
        made++;
        match &= calls_match(&call, &model);
        model.description |= call.description;
    }
    *everyone_has_made_it = made == team->size;
    return match;
}

/* The first collective up to `last` on which some ranks differ, or 0. */
static uint64_t find_mismatch(tt_monitor *monitor, uint64_t last, bool *everyone_has_made_it)
{
    const tt_team *team = monitor->team;
    uint64_t *matched = &monitor->matched_through;
    uint64_t oldest = last > TT_RECENT_CALLS ? last - TT_RECENT_CALLS : 0;
    for (uint64_t number = TT_MAX(*matched, oldest) + 1; number <= last; number++) {
        tt_signature own;
        if (!call_of(team, team->rank, number, &own))
            continue;
        if (!all_match(team, own, everyone_has_made_it))
            return number;
        if (*everyone_has_made_it && number == TT_MAX(*matched, oldest) + 1)
            *matched = number;
    }
    return 0;
}

/* Catches calls that differ without stalling anybody, such as a broadcast with two roots, or one
 * that only its root makes. Gives the number of such a call, or 0. */
static uint64_t compare_with_neighbour(tt_monitor *monitor)
{
    const tt_team *team = monitor->team;
    const tt_rank_state *neighbour = &team->states[(team->rank + 1) % team->size];
    uint64_t own_last = tt_history_started(team->own);
    uint64_t other_last = tt_history_started(neighbour);
    uint64_t last = TT_MIN(own_last, other_last);
    uint64_t number = last;
    tt_signature own;
    tt_signature other;
    while (number > monitor->compared_through && tt_history_collective(team->own, number, &own) &&
           tt_history_collective(neighbour, number, &other)) {
        bool both_skip = own.skip && other.skip;
        /* Descriptions that match without being equal may still differ from a third rank's. */
        if (!both_skip && !same_variant(&own, &other))
            return number;
        number -= both_skip ? TT_MIN(number, TT_MAX(TT_MIN(own.detail, other.detail), 1)) : 1;
    }
    if (number < last)
        monitor->compared_through = last;
    return 0;
}

static void add_transfer(tt_text *text, const char *before, const tt_team *team, int rank,
                         const tt_signature *call)
{
    tt_text_add(text, "%srank %d", before, rank);
    add_call(text, team, rank, call);
    tt_text_add(text, ", %" PRIu64 " bytes", tt_signature_bytes(call));
}

static void describe_transfer(const tt_team *team, const tt_stall *stall, tt_text *text)
{
    const tt_signature *own = &stall->call;
    const tt_rank_state *peer = &team->states[stall->peer];
    uint64_t sent = tt_tag_bytes(stall->seen_tag, stall->due_tag, tt_signature_bytes(own));
    tt_text_add(text, "message %" PRIu64 " does not match", own->number);
    tt_signature other;
    if (tt_history_transfer(peer, own->kind == TT_SEND ? TT_RECV : TT_SEND, team->rank, own->number,
                            &other)) {
        add_transfer(text, ": ", team, stall->peer, &other);
    } else if (sent < MAX_PLAUSIBLE_BYTES) {
        tt_text_add(text, ": rank %d gave %" PRIu64 " bytes", stall->peer, sent);
        tt_text_add_description(text, peer, tt_tag_description(stall->seen_tag));
    } else {
        tt_text_add(text, ": rank %d is at another message", stall->peer);
    }
    add_transfer(text, "; ", team, team->rank, own);
}

static void describe_collective(const tt_team *team, const tt_stall *stall, tt_text *text)
{
    uint64_t sent = tt_tag_bytes(stall->seen_tag, stall->due_tag, stall->due_bytes);
    tt_text_add(text, "call %" PRIu64 " does not match: rank %d", stall->call.number, team->rank);
    add_call(text, team, team->rank, &stall->call);
    tt_wait other;
    if (sent == stall->due_bytes) {
        tt_text_add(text, "; rank %d sent it the same call", stall->peer);
        tt_text_add_description(text, &team->states[stall->peer],
                                tt_tag_description(stall->seen_tag));
    } else if (tt_kind_is_pairwise(stall->call.kind) && sent < MAX_PLAUSIBLE_BYTES) {
        tt_text_add(text, " for %" PRIu64 " bytes from rank %d, which sends it %" PRIu64 " bytes",
                    stall->due_bytes, stall->peer, sent);
    } else if (tt_wait_read(team, stall->peer, &other) &&
               !calls_match(&other.stall.call, &stall->call)) {
        tt_text_add(text, "; rank %d is in ", stall->peer);
        tt_text_add_call(text, &other.stall.call);
    } else {
        tt_text_add(text, "; rank %d sent data of another call, made too long ago to be shown",
                    stall->peer);
    }
}

/* For a refused message that the call histories do not explain. */
static void raise_refusal(const tt_team *team, const tt_stall *stall)
{
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_MISMATCH);
    tt_rank_set_add(&diagnosis.fault.culprits, team->rank);
    tt_rank_set_add(&diagnosis.fault.culprits, stall->peer);
    if (tt_kind_is_collective(stall->call.kind))
        describe_collective(team, stall, &diagnosis.text);
    else
        describe_transfer(team, stall, &diagnosis.text);
    tt_diagnosis_raise(&diagnosis, team);
}

bool tt_mismatch_check(tt_monitor *monitor, const tt_wait *wait, int64_t elapsed)
{
    const tt_team *team = monitor->team;
    bool in_collective = wait && tt_kind_is_collective(wait->stall.call.kind);
    bool refused = wait && wait->stall.refused && wait->stall.peer >= 0;
    bool complete = false;
    uint64_t last = in_collective ? wait->stall.call.number
                    : wait        ? tt_history_started(team->own)
                                  : compare_with_neighbour(monitor);
    uint64_t number = find_mismatch(monitor, last, &complete);
    if (number == 0 && !refused) {
        monitor->mismatched_for = 0;
        return false;
    }
    monitor->mismatched_for += elapsed;
    if (team->mesh)
        tt_mesh_request_status(team->mesh, true);
    /* A collective waits longer, so that a rank whose history does explain it reports first. */
    int64_t refusal_after =
        in_collective ? MAJORITY_TIMEOUT + 3 * TT_TICK : (team->mesh ? STATUS_EXCHANGE_TIME : 0);
    if (number != 0 && (complete || monitor->mismatched_for >= MAJORITY_TIMEOUT))
        raise_collective_mismatch(team, number);
    else if (number == 0 && monitor->mismatched_for >= refusal_after)
        raise_refusal(team, &wait->stall);
    return true;
}
