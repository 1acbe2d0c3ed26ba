/* Turns one rank's share of an irregular exchange, given block by block, into messages in an order
 * that cannot deadlock: first every lane's first message, sends before receives, then every lane's
 * second one, and so on. Both ends of a lane arrive at the same messages. */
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

/* False if memory is short. tt_exchange_close is due either way. */
bool tt_exchange_open(tt_exchange *exchange, int rank, int ranks, int blocks);
void tt_exchange_close(tt_exchange *exchange);

/* In rising order of blocks. What does not concern this rank is ignored. */
void tt_exchange_add(tt_exchange *exchange, int block, int from, int to, int max_span);

/* Sorts `transfers` and returns their number. The next addition starts another exchange. */
int tt_exchange_finish(tt_exchange *exchange);

#endif
