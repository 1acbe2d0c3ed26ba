/* The checker's messages: bounded lanes, and the agreement between their two ends. */
#include <stdlib.h>
#include <string.h>

#include "plan/checker/run.h"

static size_t lane_count(const tt_check_run *run)
{
    return (size_t)run->ranks * (size_t)run->ranks * 2;
}

static tt_check_lane *lane_of(const tt_check_run *run, uint8_t space, uint32_t from, uint32_t to)
{
    size_t ranks = (size_t)run->ranks;
    return &run->lanes[((space == TT_ALL) * ranks + from) * ranks + to];
}

static uint32_t own_rank(const tt_check_event *event)
{
    return (uint32_t)event->rank->plan->key.rank;
}

static tt_check_lane *inbound(const tt_check_run *run, const tt_check_event *event,
                              tt_operand source)
{
    return lane_of(run, source.space, source.index, own_rank(event));
}

/* A destination reaches the ranks [first, end), other than the sender. */
typedef struct {
    uint32_t first;
    uint32_t end;
} readers;

static readers readers_of(const tt_check_run *run, tt_operand destination)
{
    if (destination.space == TT_ALL)
        return (readers){0, (uint32_t)run->ranks};
    return (readers){destination.index, destination.index + (destination.space == TT_PEER)};
}

tutti_status tt_check_lanes_open(tt_check_run *run)
{
    run->lanes = calloc(lane_count(run), sizeof *run->lanes);
    return run->lanes ? TUTTI_OK : TT_FAIL_SYSTEM("cannot allocate the checker's lanes");
}

static void drop_first(tt_check_run *run, tt_check_lane *lane)
{
    tt_check_message *message = lane->first;
    lane->first = message->next;
    free(message);
    run->in_flight--;
}

void tt_check_lanes_close(tt_check_run *run)
{
    for (size_t i = 0; run->in_flight > 0; i++)
        while (run->lanes[i].first)
            drop_first(run, &run->lanes[i]);
    free(run->lanes);
}

bool tt_check_lanes_ready(const tt_check_run *run, const tt_check_event *event)
{
    for (uint32_t i = 0; i < event->step->source_count; i++)
        if (tt_plan_is_message(event->sources[i]) && !inbound(run, event, event->sources[i])->first)
            return false;
    for (uint32_t i = 0; i < event->step->destination_count; i++) {
        tt_operand destination = event->destinations[i];
        readers all = readers_of(run, destination);
        for (uint32_t to = all.first; to < all.end; to++)
            if (lane_of(run, destination.space, own_rank(event), to)->slots_taken >= run->depth)
                return false;
    }
    return true;
}

static tutti_status receive_one(tt_check_run *run, const tt_check_event *event, tt_operand source)
{
    const tt_check_message *message = inbound(run, event, source)->first;
    TT_CHECK_THAT(message->round == event->round, "rank %u's message belongs to round %u",
                  source.index, message->round);
    TT_CHECK_THAT(message->length == event->length, "rank %u's message has length %u, not %u",
                  source.index, message->length, event->length);
    TT_CHECK_THAT(message->form == source.form, "rank %u's message has another form", source.index);
    TT_CHECK_THAT(message->hops <= event->rank->plan->hops,
                  "it ends a chain of more hops than the plan's %u", event->rank->plan->hops);

    if (run->kind == TT_BARRIER)
        *event->rank->hops = TT_MAX(*event->rank->hops, message->hops);
    for (size_t word = 0; word < tt_check_arrived_words(run); word++)
        event->rank->arrived[word] |= ((const uint64_t *)message->payload)[word];
    return TUTTI_OK;
}

tutti_status tt_check_lanes_receive(tt_check_run *run, const tt_check_event *event)
{
    for (uint32_t i = 0; i < event->step->source_count; i++)
        if (tt_plan_is_message(event->sources[i]))
            TT_TRY(receive_one(run, event, event->sources[i]));
    return TUTTI_OK;
}

const tt_value *tt_check_lanes_values(const tt_check_run *run, const tt_check_event *event,
                                      tt_operand source)
{
    const uint64_t *words = (const uint64_t *)inbound(run, event, source)->first->payload;
    return (const tt_value *)(words + tt_check_arrived_words(run));
}

static tutti_status post(tt_check_run *run, const tt_check_event *event, tt_check_lane *lane)
{
    bool barrier = run->kind == TT_BARRIER;
    size_t arrived_bytes = tt_check_arrived_words(run) * sizeof(uint64_t);
    size_t bytes = event->length * sizeof(tt_value);
    tt_check_message *message = malloc(sizeof *message + arrived_bytes + bytes);
    if (!message)
        return TT_FAIL_SYSTEM("cannot allocate one of the checker's messages");
    uint32_t hops = barrier ? *event->rank->hops : 0;
    for (uint32_t unit = 0; unit < event->length; unit++)
        hops = TT_MAX(hops, run->values[unit].hops);
    *message = (tt_check_message){.round = event->round,
                                  .length = event->length,
                                  .hops = hops + 1,
                                  .form = event->destinations->form};
    memcpy(message->payload, event->rank->arrived, arrived_bytes);
    memcpy(message->payload + arrived_bytes, run->values, bytes);
    *(lane->first ? &lane->last->next : &lane->first) = message;
    lane->last = message;
    lane->slots_taken++;
    run->in_flight++;
    return TUTTI_OK;
}

static void release(tt_check_run *run, const tt_check_event *event, tt_operand source)
{
    tt_check_lane *lane = inbound(run, event, source);
    lane->slots_taken--;
    drop_first(run, lane);
}

tutti_status tt_check_lanes_send(tt_check_run *run, const tt_check_event *event)
{
    uint32_t from = own_rank(event);
    for (uint32_t i = 0; i < event->step->destination_count; i++) {
        tt_operand destination = event->destinations[i];
        readers all = readers_of(run, destination);
        for (uint32_t to = all.first; to < all.end; to++)
            if (to != from)
                TT_TRY(post(run, event, lane_of(run, destination.space, from, to)));
    }
    for (uint32_t i = 0; i < event->step->source_count; i++)
        if (tt_plan_is_message(event->sources[i]))
            release(run, event, event->sources[i]);
    return TUTTI_OK;
}

tutti_status tt_check_lanes_drained(const tt_check_run *run)
{
    size_t ranks = (size_t)run->ranks;
    for (size_t i = 0; run->in_flight > 0; i++)
        TT_CHECK_THAT(!run->lanes[i].first, "rank %zu never receives a message from rank %zu",
                      i % ranks, i / ranks % ranks);
    return TUTTI_OK;
}
