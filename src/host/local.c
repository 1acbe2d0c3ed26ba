/* Calls that involve no other rank. */
#include "control/history.h"
#include "host/state.h"

#define TILE_ELEMENTS 512

static void scale_alone(const tt_host *host, const tt_call *call, const char *in, char *out)
{
    double tile[TILE_ELEMENTS];
    for (uint64_t done = 0; done < call->count; done += TILE_ELEMENTS) {
        size_t count = TT_MIN(call->count - done, TILE_ELEMENTS);
        host->arithmetic->scale(tile, in + done * call->unit, &call->scalar, call->signature.type,
                                count);
        tt_combination rounding = {.type = call->signature.type,
                                   .op = TUTTI_SUM,
                                   .ranks = 1,
                                   .source_count = 1,
                                   .destination_count = 1,
                                   .sources = (const void *[]){tile},
                                   .destinations = (void *[]){out + done * call->unit},
                                   .wide = (bool[]){true},
                                   .final = true};
        host->arithmetic->combine(&rounding, count);
    }
}

void tt_local_collective(const tt_host *host, const tt_call *call)
{
    if (call->count == 0 || call->signature.kind == TT_EXSCAN)
        return;
    const char *in = call->in;
    char *out = call->out;
    if (call->parts) {
        in += call->parts[TT_IN].offset * call->unit;
        out += call->parts[TT_OUT].offset * call->unit;
    }
    if (call->signature.op == TT_OP_PREMUL_SUM)
        scale_alone(host, call, in, out);
    else if (in != out)
        memcpy(out, in, call->count * call->unit);
}

void tt_local_transfers(const tt_host *host, const tt_call *calls, size_t count)
{
    int rank = host->team->rank;
    const tt_call *send = calls;
    for (const tt_call *receive = calls; receive < calls + count; receive++) {
        if (receive->signature.kind != TT_RECV || receive->signature.root != rank)
            continue;
        while (send->signature.kind != TT_SEND || send->signature.root != rank)
            send++;
        tt_history_record(host->team->own, &send->signature);
        tt_history_record(host->team->own, &receive->signature);
        tt_call_timer timer = tt_stats_open(host->stats, send);
        tt_stats_end(host->stats, &timer, (tt_work){send, 1});
        timer = tt_stats_open(host->stats, receive);
        if (receive->count > 0)
            memmove(receive->out, send->in, receive->count);
        tt_stats_end(host->stats, &timer, (tt_work){receive, 1});
        send++;
    }
}
