/* Calls that involve no other rank. */
#include "control/history.h"
#include "host/state.h"

#define TILE_ELEMENTS 512

/* The inputs of a call, and the elements of them that are being worked on. */
typedef struct {
    const tt_host *host;
    const tt_call *call;
    const void *const *inputs;
    uint64_t first;
    size_t count;
} window;

static void combine(const window *w, const void *const *sources, int count, bool wide, void *to,
                    bool final)
{
    const tt_signature *signature = &w->call->signature;
    tt_combination combination = {.type = signature->type,
                                  .op =
                                      signature->op == TT_OP_PREMUL_SUM ? TUTTI_SUM : signature->op,
                                  .ranks = tt_call_divisor(w->call, 0, 1),
                                  .source_count = count,
                                  .destination_count = 1,
                                  .sources = sources,
                                  .destinations = &to,
                                  .wide = wide ? (bool[]){true, true} : NULL,
                                  .final = final};
    w->host->arithmetic->combine(&combination, w->count);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the number of terms. */
static void sum_scaled(const window *w, int first, int end, double *tile)
{
    const tt_call *call = w->call;
    if (end - first == 1) {
        w->host->arithmetic->scale(tile, (const char *)w->inputs[first] + w->first * call->unit,
                                   &call->scalar, call->signature.type, w->count);
        return;
    }
    double right[TILE_ELEMENTS];
    int middle = first + (1 << tt_log2_down(end - first - 1));
    sum_scaled(w, first, middle, tile);
    sum_scaled(w, middle, end, right);
    combine(w, (const void *[]){tile, right}, 2, true, tile, false);
}

static void scale_alone(window *w, int inputs, char *out)
{
    double tile[TILE_ELEMENTS];
    for (; w->first < w->call->count; w->first += TILE_ELEMENTS) {
        w->count = TT_MIN(w->call->count - w->first, TILE_ELEMENTS);
        sum_scaled(w, 0, inputs, tile);
        combine(w, (const void *[]){tile}, 1, true, out + w->first * w->call->unit, true);
    }
}

void tt_local_collective(const tt_host *host, const tt_call *call)
{
    if (call->count == 0 || call->signature.kind == TT_EXSCAN)
        return;
    const void *in = call->in;
    char *out = call->out;
    if (call->parts) {
        in = (const char *)in + call->parts[TT_IN].offset * call->unit;
        out += call->parts[TT_OUT].offset * call->unit;
    }
    const tt_terms *terms = call->terms;
    window w = {host, call, terms ? terms->inputs : &in, 0, call->count};
    int inputs = terms ? (int)terms->input_count : 1;
    if (terms && terms->summed && terms->total > 1)
        combine(&w, w.inputs, 1, true, out, true);
    else if (call->signature.op == TT_OP_PREMUL_SUM)
        scale_alone(&w, inputs, out);
    else if (inputs > 1)
        combine(&w, w.inputs, inputs, false, out, true);
    else if (w.inputs[0] != out)
        memcpy(out, w.inputs[0], call->count * call->unit);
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
