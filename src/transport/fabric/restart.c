/* Finds out that something was lost, and takes a peer to the next epoch.
 *
 * An end that restarts ignores older packets, and sends nothing until the provider has given back
 * its pieces. So the first packet of the new epoch says that no more old pieces will come, and only
 * then are their receives cancelled: a piece without a receive can block the whole connection. Once
 * the provider holds no buffer of the pair's, the lanes restart. */
#include <string.h>

#include "base/log.h"
#include "transport/fabric/state.h"

#define REQUEST_ACK_AFTER (75 * TT_MILLISECOND)
#define LONGEST_PAUSE TT_SECOND
/* An ACK request may overtake what was sent before it. That is taken for lost after so many ticks
 * without a gain, of which one counts for many if nothing new was sent. */
#define LOST_AFTER 20
#define QUIET_TICK 10

bool tt_fabric_is_disconnection(int code)
{
    static const int codes[] = {FI_ECANCELED,   FI_ECONNRESET, FI_ECONNABORTED, FI_ECONNREFUSED,
                                FI_ENOTCONN,    FI_ESHUTDOWN,  FI_ETIMEDOUT,    FI_EHOSTUNREACH,
                                FI_ENETUNREACH, EPIPE};
    for (size_t i = 0; i < TT_COUNT_OF(codes); i++)
        if (codes[i] == code)
            return true;
    return false;
}

void tt_fabric_interrupt(tt_network *network, tt_fabric_peer *peer)
{
    /* Nothing but HELLO has been sent in this epoch, and that is repeated. */
    if (peer->is_restarting || !peer->proven)
        return;
    tt_log(TT_LOG_INFO, network->team->rank, "rank %d: %s", peer->rank, tutti_last_error());
    tt_fabric_begin_restart(network, peer, peer->epoch + 1);
}

/* A request or its answer may be lost too. A peer that is heard is asked as well, if seldom, since
 * one lane may go on while another waits. */
static int64_t pause_between_requests(const tt_fabric_peer *peer)
{
    if (peer->awaits_ack)
        return TT_MIN(TT_MAX(peer->silent / 4, REQUEST_ACK_AFTER), LONGEST_PAUSE);
    return peer->missing > 0 || peer->silent >= REQUEST_ACK_AFTER ? 0 : LONGEST_PAUSE;
}

void tt_fabric_look_for_loss(tt_network *network, tt_fabric_peer *peer, int64_t elapsed)
{
    if (peer->has_answered) {
        bool stays = peer->missing > 0 && peer->missing >= peer->missing_at_tick;
        int weight = peer->sent == peer->sent_at_tick ? QUIET_TICK : 1;
        peer->suspicion = stays ? peer->suspicion + weight : 0;
        peer->missing_at_tick = peer->missing;
        peer->has_answered = false;
    }
    peer->sent_at_tick = peer->sent;
    if (peer->suspicion >= LOST_AFTER) {
        tt_error_set("%d sends over libfabric have not arrived", peer->missing);
        tt_fabric_interrupt(network, peer);
        return;
    }
    peer->since_request += elapsed;
    if (peer->since_request < pause_between_requests(peer))
        return;
    peer->awaits_ack = false;
    tt_fabric_request_ack(network, peer);
}

static void remove_from(tt_operations *queue, const tt_fabric_peer *peer)
{
    tt_operations all = STAILQ_HEAD_INITIALIZER(all);
    STAILQ_CONCAT(&all, queue);
    for (tt_operation *operation; (operation = STAILQ_FIRST(&all));) {
        STAILQ_REMOVE_HEAD(&all, link);
        if (operation->peer != peer)
            STAILQ_INSERT_TAIL(queue, operation, link);
    }
}

void tt_fabric_begin_restart(tt_network *network, tt_fabric_peer *peer, uint16_t epoch)
{
    peer->epoch = epoch;
    peer->is_restarting = true;
    peer->proven = peer->owes_ack = peer->awaits_ack = peer->has_answered = false;
    peer->sent = peer->acknowledged = peer->received = peer->missing = peer->missing_at_tick = 0;
    peer->suspicion = 0;
    peer->early_resume = (tt_remote_frame){0};
    remove_from(&network->bulk_to_post, peer);
    remove_from(&network->unexpected, peer);
    STAILQ_INIT(&peer->fetches);
    tt_fabric_request_ack(network, peer);
}

static void forget_operations(tt_network *network, tt_fabric_peer *peer)
{
    for (tt_operation *operation = network->made; operation; operation = operation->next_made) {
        if (operation->peer != peer)
            continue;
        operation->request = NULL;
        if (!operation->is_in_use)
            continue;
        network->announcements_left += operation->kind == TT_BULK_OUT;
        tt_fabric_release(&operation->region);
        tt_bulk_recycle(network, operation);
    }
    memset(peer->announced, 0, sizeof peer->announced);
    memset(peer->unconfirmed, 0, sizeof peer->unconfirmed);
    peer->cleared = peer->posted = peer->leaving = peer->confirmed = peer->delivered = 0;
    peer->queue.first = NULL;
}

bool tt_fabric_advance_restart(tt_network *network, tt_fabric_peer *peer)
{
    bool sends = false;
    bool receives = false;
    for (tt_operation *operation = network->made; operation; operation = operation->next_made) {
        if (operation->peer != peer || !operation->is_in_use ||
            !(operation->whole || operation->is_reading))
            continue;
        *(operation->kind == TT_BULK_OUT ? &sends : &receives) = true;
        if (operation->kind == TT_BULK_IN && peer->proven && !operation->is_cancelled) {
            operation->is_cancelled = true;
            fi_cancel(&network->endpoint.handle->fid, &operation->context);
        }
    }
    if (sends || receives || !peer->proven)
        return !sends;
    forget_operations(network, peer);
    peer->is_restarting = false;
    peer->silent = 0;
    tt_remote_restart(network->remote, peer->rank);
    if (peer->early_resume.type == TT_REMOTE_RESUME)
        tt_fabric_take_frame(network, peer, &peer->early_resume, NULL);
    return true;
}
