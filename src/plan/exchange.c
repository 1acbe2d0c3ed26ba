#include "plan/exchange.h"

#include <stdlib.h>

bool tt_exchange_open(tt_exchange *exchange, int rank, int ranks, int blocks)
{
    *exchange = (tt_exchange){.rank = rank,
                              .transfers = malloc((size_t)blocks * sizeof(tt_transfer)),
                              .passes = calloc(2 * (size_t)ranks, sizeof(int))};
    return exchange->transfers && exchange->passes;
}

void tt_exchange_close(tt_exchange *exchange)
{
    free(exchange->transfers);
    free(exchange->passes);
}

static int *passes_of(const tt_exchange *exchange, const tt_transfer *transfer)
{
    return &exchange->passes[2 * transfer->peer + transfer->receives];
}

void tt_exchange_add(tt_exchange *exchange, int block, int from, int to, int max_span)
{
    if (from != exchange->rank && to != exchange->rank)
        return;
    bool receives = from != exchange->rank;
    tt_transfer next = {0, block, 1, receives ? from : to, receives};
    if (exchange->count > 0) {
        tt_transfer *last = &exchange->transfers[exchange->count - 1];
        if (last->peer == next.peer && last->receives == receives &&
            last->block + last->span == block && last->span < max_span) {
            last->span++;
            return;
        }
    }
    next.pass = (*passes_of(exchange, &next))++;
    exchange->transfers[exchange->count++] = next;
}

static int compare_transfers(const void *first, const void *second)
{
    const tt_transfer *a = first;
    const tt_transfer *b = second;
    if (a->pass != b->pass)
        return a->pass - b->pass;
    return a->receives != b->receives ? a->receives - b->receives : a->block - b->block;
}

int tt_exchange_finish(tt_exchange *exchange)
{
    int count = exchange->count;
    for (int i = 0; i < count; i++)
        *passes_of(exchange, &exchange->transfers[i]) = 0;
    qsort(exchange->transfers, (size_t)count, sizeof(tt_transfer), compare_transfers);
    exchange->count = 0;
    return count;
}
