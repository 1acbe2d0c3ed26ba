/* Turns one rank's share of an irregular exchange, given block by block, into messages in an order
 * that cannot deadlock. Pass 0 has every lane's first message, sends before receives; pass 1 every
 * lane's second one, and so on. Both ends of a lane compute the same messages. */
#ifndef TT_PLAN_EXCHANGE_H
#define TT_PLAN_EXCHANGE_H

#include <stdbool.h>

typedef struct {
    int pass;
    int block;
    int span;
    int peer; /* this rank, for blocks that go from it to itself */
    bool receives;
} tt_transfer;

typedef struct {
    int rank;
    tt_transfer *transfers;
    int count;
    int *passes; /* per peer and direction: the transfers so far */
} tt_exchange;

/* False if out of memory. Call tt_exchange_close either way. */
bool tt_exchange_open(tt_exchange *exchange, int rank, int ranks, int blocks);
void tt_exchange_close(tt_exchange *exchange);

/* Call it in rising order of blocks. Transfers between two other ranks are ignored. */
void tt_exchange_add(tt_exchange *exchange, int block, int from, int to, int max_span);

/* Sorts `transfers` and returns their number. The next addition starts another exchange. */
int tt_exchange_finish(tt_exchange *exchange);

#endif
