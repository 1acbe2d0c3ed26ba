#include "host/offers.h"

#include "control/waiter.h"
#include "host/section.h"

#define CHANNEL_BITS 8

/* A rank's last two offers for one series of calls, each as its number and then its channels. It
 * makes the next only after all ranks have made this one, so they have read the one before. */
typedef struct {
    _Atomic uint64_t by_parity[2];
} series;

/* Its collectives, and then its sends to and receives from each peer. */
static size_t series_per_rank(int ranks)
{
    return TT_ROUND_UP(1 + 2 * (size_t)ranks, TT_CACHE_LINE / sizeof(series));
}

size_t tt_offers_bytes(int ranks)
{
    return (size_t)ranks * series_per_rank(ranks) * sizeof(series);
}

/* Where `rank` makes its offers for this rank's `call`. */
static series *series_of(const tt_team *team, const tt_signature *call, int rank)
{
    series *first = (series *)tt_host_flags_of(team, team->size);
    first += (size_t)rank * series_per_rank(team->size);
    if (tt_kind_is_collective(call->kind))
        return first;
    bool own = rank == team->rank;
    bool receives = (call->kind == TT_RECV) == own;
    return first + 1 + 2 * (size_t)(own ? call->root : team->rank) + receives;
}

static bool has_withdrawn(const tt_team *team, int rank)
{
    /* Acquire: pairs with tt_offers_withdraw, and shows all offers that the rank ever makes. */
    return atomic_load_explicit(&tt_host_flags_of(team, rank)->has_withdrawn, memory_order_acquire);
}

void tt_offers_withdraw(const tt_team *team)
{
    if (has_withdrawn(team, team->rank))
        return;
    /* Release: pairs with has_withdrawn. */
    atomic_store_explicit(&tt_host_flags_of(team, team->rank)->has_withdrawn, 1,
                          memory_order_release);
    tt_wake(team, TT_EVERY_RANK);
}

static uint64_t read_offer(const series *offers, uint64_t number)
{
    /* Acquire: pairs with tt_offer_make. */
    return atomic_load_explicit(&offers->by_parity[number % 2], memory_order_acquire);
}

uint64_t tt_offer_make(const tt_team *team, const tt_signature *call, int channels)
{
    if (has_withdrawn(team, team->rank))
        return 0;
    series *own = series_of(team, call, team->rank);
    uint64_t number = 1 + (TT_MAX(read_offer(own, 0), read_offer(own, 1)) >> CHANNEL_BITS);
    /* Release: this rank has read the offers that its peers will overwrite after they see this. */
    atomic_store_explicit(&own->by_parity[number % 2], number << CHANNEL_BITS | (uint64_t)channels,
                          memory_order_release);
    tt_wake(team, tt_kind_is_collective(call->kind) ? TT_EVERY_RANK : call->root);
    return number;
}

int tt_offer_settle(const tt_team *team, const tt_signature *call, uint64_t number, int *awaited)
{
    bool collective = tt_kind_is_collective(call->kind);
    int pair[] = {team->rank, call->root};
    int least = UINT8_MAX;
    for (int i = 0; i < (collective ? team->size : 2); i++) {
        int rank = collective ? i : pair[i];
        /* Read first: an offer that came before the withdrawal still counts. */
        bool withdrawn = has_withdrawn(team, rank);
        uint64_t offer = read_offer(series_of(team, call, rank), number);
        if (offer >> CHANNEL_BITS == number) {
            least = TT_MIN(least, (uint8_t)offer);
        } else if (withdrawn) {
            /* Its further offers would wait for nobody, and overwrite one that is yet unread. */
            tt_offers_withdraw(team);
            return 1;
        } else {
            *awaited = rank;
            return TT_UNDECIDED;
        }
    }
    return least;
}
