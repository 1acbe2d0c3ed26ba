/* Rank 0's trace clock is passed down a binomial tree of the machines' first ranks, and from those
 * to their local ranks. Each rank makes several round trips, and uses the quickest. */
#include "comm/worker.h"

#define ROUND_TRIPS 16

static tutti_status transfer(tutti_comm *comm, tt_kind kind, int peer, int64_t *value)
{
    tt_call call = {.signature = {.count = 1, .root = peer, .kind = kind, .type = TUTTI_I64},
                    .in = kind == TT_SEND ? value : NULL,
                    .out = kind == TT_RECV ? value : NULL,
                    .stream = TUTTI_HOST,
                    .count = sizeof *value,
                    .unit = 1};
    tt_comm_number(comm, &call, 1);
    return tt_host_call(comm->host, &call);
}

static tutti_status read_clock_of(tutti_comm *comm, int server)
{
    int64_t quickest = INT64_MAX;
    int64_t clock = 0;
    for (int i = 0; i < ROUND_TRIPS; i++) {
        int64_t asked = tt_now();
        int64_t answer = 0;
        TT_TRY(transfer(comm, TT_SEND, server, &answer));
        TT_TRY(transfer(comm, TT_RECV, server, &answer));
        int64_t trip = tt_now() - asked;
        if (trip < quickest) {
            quickest = trip;
            clock = answer - (asked + trip / 2);
        }
    }
    tt_trace_file_align(comm->telemetry.trace_file, clock, comm->size);
    return TUTTI_OK;
}

static tutti_status serve_clock_to(tutti_comm *comm, int client)
{
    for (int i = 0; i < ROUND_TRIPS; i++) {
        int64_t time;
        TT_TRY(transfer(comm, TT_RECV, client, &time));
        time = tt_now() + tt_trace_file_clock(comm->telemetry.trace_file);
        TT_TRY(transfer(comm, TT_SEND, client, &time));
    }
    return TUTTI_OK;
}

static int first_rank_of(const tt_topology *topology, int machine)
{
    int rank = machine;
    while (topology->machine_of[rank] != machine)
        rank++;
    return rank;
}

tutti_status tt_clock_sync(tutti_comm *comm)
{
    const tt_team *team = &comm->team;
    const tt_topology *topology = &team->topology;
    if (team->local_rank > 0)
        return read_clock_of(comm, tt_team_local_peer(team, 0));
    int machine = topology->machine_of[comm->rank];
    int bit = 1;
    while (bit <= machine)
        bit *= 2;
    if (machine > 0)
        TT_TRY(read_clock_of(comm, first_rank_of(topology, machine - bit / 2)));
    for (; machine + bit < topology->machines; bit *= 2)
        TT_TRY(serve_clock_to(comm, first_rank_of(topology, machine + bit)));
    for (int index = 1; index < team->local_size; index++)
        TT_TRY(serve_clock_to(comm, tt_team_local_peer(team, index)));
    return TUTTI_OK;
}
