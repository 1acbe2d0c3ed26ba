/* Counts reconnects, and decides when a link that stays broken fails the communicator. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "transport/remote_state.h"

/* A connection also breaks when its peer dies or leaves. The control mesh reports that better. */
#define BREAK_GRACE (3 * TT_SECOND)

void tt_remote_fail(tt_remote *remote, tutti_status status)
{
    tt_team_raise_own(remote->team, status);
}

void tt_remote_break(tt_remote *remote, int peer, const char *format, ...)
{
    tt_remote_pair *pair = tt_remote_pair_with(remote, peer);
    if (!pair || pair->broken)
        return;
    pair->broken = remote->has_trouble = true;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&pair->cause, format, arguments) < 0)
        pair->cause = NULL;
    va_end(arguments);
    tt_log(TT_LOG_DEBUG, remote->team->rank, "the link to rank %d has ended: %s", peer,
           pair->cause ? pair->cause : format);
}

void tt_remote_note_closed(tt_remote *remote, int peer)
{
    if (remote->pairs[peer])
        remote->pairs[peer]->has_closed = true;
}

void tt_remote_note_reconnect(tt_remote_pair *pair, uint64_t resent_bytes)
{
    tt_remote *remote = pair->remote;
    uint64_t count = 1 + atomic_fetch_add_explicit(&remote->reconnects, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&remote->resent_bytes, resent_bytes, memory_order_relaxed);
    /* A bad network must not flood the log. */
    tt_log(count & (count - 1) ? TT_LOG_INFO : TT_LOG_WARN, remote->team->rank,
           "reconnected to rank %d, and sends %" PRIu64 " bytes again (reconnect %" PRIu64
           " of this communicator's data)",
           pair->peer, resent_bytes, count);
}

tt_total tt_remote_reconnects(const tt_remote *remote)
{
    return (tt_total){atomic_load_explicit(&remote->reconnects, memory_order_relaxed),
                      atomic_load_explicit(&remote->resent_bytes, memory_order_relaxed)};
}

/* Connections that can be made, but carry nothing, would otherwise be made again for ever. */
static void await_ack(tt_remote_pair *pair, int64_t elapsed)
{
    tt_remote *remote = pair->remote;
    bool waits = (pair->is_resuming || pair->awaits_ack) && tt_remote_is_reachable(pair);
    pair->silent_for = waits ? pair->silent_for + TT_MIN(elapsed, TT_MAX_ELAPSED) : 0;
    remote->has_trouble |= waits;
    if (remote->timeout != 0 && pair->silent_for >= remote->timeout)
        tt_remote_break(remote, pair->peer, "nothing that is sent over it arrives, for %.1f s now",
                        (double)pair->silent_for / TT_SECOND);
}

/* Neither end is known to be at fault, so both are named. */
void tt_remote_raise_between(const tt_team *team, int peer, tutti_status status)
{
    tt_fault fault = tt_fault_from_error(status, peer);
    tt_rank_set_add(&fault.culprits, team->rank);
    tt_team_raise(team, &fault);
}

void tt_remote_raise_breaks(tt_remote *remote, int64_t elapsed)
{
    const tt_team *team = remote->team;
    remote->has_trouble = false;
    for (tt_remote_pair *pair = remote->used; pair; pair = pair->next) {
        await_ack(pair, elapsed);
        bool matters = pair->broken && (pair->needed || !tt_team_gone(team, pair->peer));
        pair->broken_for = matters ? pair->broken_for + elapsed : 0;
        pair->needed = false;
        remote->has_trouble |= matters;
        if (pair->broken_for < BREAK_GRACE || tt_team_failed(team))
            continue;
        tt_remote_raise_between(
            team, pair->peer,
            TT_FAIL(TUTTI_ERR_SYSTEM, "the link from rank %d to rank %d has failed: %s", team->rank,
                    pair->peer, pair->cause ? pair->cause : "the cause is not known"));
    }
}
