/* tutti_predict: runs the planner for a hypothetical job. */
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "api/call.h"
#include "gpu/gpu.h"
#include "host/costs.h"
#include "transport/network.h"
#include "transport/shm.h"

#define MAX_LATENCY 1.0   /* seconds */
#define MIN_BANDWIDTH 1e3 /* bytes per second */
#define MAX_BANDWIDTH 1e12
#define MAX_NICS UINT8_MAX /* as in tt_peer_info */

#define BAD_SCENARIO(...) TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_predict: " __VA_ARGS__)

/* The caller's header may have fewer fields, which then count as zeros, or more. */
static tutti_status read_scenario(const tutti_scenario *scenario, tutti_scenario *copy)
{
    bool ends_before_memory = scenario->size == offsetof(tutti_scenario, memory);
    if ((scenario->size < sizeof *scenario && !ends_before_memory) || scenario->size > TT_PAGE)
        return BAD_SCENARIO("scenario.size is %zu, not the struct's size", scenario->size);
    for (size_t at = sizeof *scenario; at < scenario->size; at++)
        if (((const char *)scenario)[at] != 0)
            return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                           "tutti_predict: this version does not know the field at byte %zu", at);
    *copy = (tutti_scenario){0};
    memcpy(copy, scenario, TT_MIN(scenario->size, sizeof *copy));
    return TUTTI_OK;
}

static tutti_status check_cluster(const tutti_scenario *s)
{
    if (s->ranks < 2 || s->ranks > TT_MAX_RANKS)
        return BAD_SCENARIO("there are plans for 2 to %d ranks, not %d", TT_MAX_RANKS, s->ranks);
    if (s->cores < 0)
        return BAD_SCENARIO("a machine cannot have %d cores", s->cores);
    if (s->memory != TUTTI_MEMORY_HOST && s->memory != TUTTI_MEMORY_GPU)
        return BAD_SCENARIO("memory %d is not a tutti_memory", (int)s->memory);
    if (s->nics < 0 || s->nics > MAX_NICS)
        return BAD_SCENARIO("a machine has 1 to %d NICs, not %d", MAX_NICS, s->nics);
    if (!(s->latency >= 0 && s->latency <= MAX_LATENCY))
        return BAD_SCENARIO("the latency is %g s, but must be from 0 to %g s", s->latency,
                            MAX_LATENCY);
    if (s->bandwidth != 0 && !(s->bandwidth >= MIN_BANDWIDTH && s->bandwidth <= MAX_BANDWIDTH))
        return BAD_SCENARIO("the bandwidth is %g bytes/s, but must be from %g to %g", s->bandwidth,
                            MIN_BANDWIDTH, MAX_BANDWIDTH);
    return TUTTI_OK;
}

static tutti_status describe_call(const tutti_scenario *s, tt_call *call)
{
    tt_kind kind = tt_kind_named(s->operation);
    if (kind == TT_KIND_COUNT || !tt_kind_is_collective(kind))
        return BAD_SCENARIO("\"%.40s\" is not a collective, as \"allreduce\" is",
                            s->operation ? s->operation : "NULL");
    if (tt_kind_has_terms(kind))
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "tutti_predict: a scenario has no shares for %s; with regular ones it runs "
                       "as %s does",
                       s->operation, tt_kind_name(tt_kind_without_terms(kind)));
    size_t width = tutti_dtype_size(s->type);
    if (width == 0)
        return BAD_SCENARIO("type %d is not a tutti_dtype", (int)s->type);
    if (s->count > TT_MAX_BUFFER_BYTES / width)
        return BAD_SCENARIO("%zu elements are more than any memory holds", s->count);

    size_t count = kind == TT_BARRIER ? 0 : s->count;
    *call =
        (tt_call){.signature = {.count = count, .kind = (uint8_t)kind, .type = (uint8_t)s->type},
                  .count = tt_kind_reduces(kind) ? count : count * width,
                  .unit = tt_kind_reduces(kind) ? (uint8_t)width : 1};
    return tt_kind_reduces(kind) ? tt_call_set_operator(call, s->op) : TUTTI_OK;
}

/* What a job assumes, which is not the scenario's latency and bandwidth. */
static tutti_status describe_network(const tutti_scenario *s, tt_network_costs *network)
{
    if (!s->network || strcmp(s->network, "tcp") == 0)
        *network = tt_network_tcp.costs;
    else if (strcmp(s->network, "fabric") == 0)
        *network = (tt_network_costs)TT_FABRIC_COSTS;
    else
        return BAD_SCENARIO("the network is \"%.40s\", but must be tcp or fabric", s->network);
    network->nics = (uint32_t)s->nics;
    return TUTTI_OK;
}

/* `table` is zeroed, and has room for three numbers per rank. The first third becomes the
 * topology's. */
static tutti_status describe_links(const tutti_scenario *s, int *table, tt_link_costs *costs)
{
    int *numbers = table + s->ranks; /* from 1, by the caller's label */
    int *sizes = numbers + s->ranks;
    tt_topology topology = {0, table};
    int fullest = 0;
    for (int rank = 0; rank < s->ranks; rank++) {
        int label = s->machines ? s->machines[rank] : 0;
        if (label < 0 || label >= s->ranks)
            return BAD_SCENARIO("rank %d's machine is %d, but must be from 0 to %d", rank, label,
                                s->ranks - 1);
        if (numbers[label] == 0)
            numbers[label] = ++topology.machines;
        table[rank] = numbers[label] - 1;
        sizes[label]++;
        fullest = TT_MAX(fullest, sizes[label]);
    }
    if (fullest > TT_MAX_LOCAL_RANKS)
        return BAD_SCENARIO("a machine takes at most %d ranks, not %d", TT_MAX_LOCAL_RANKS,
                            fullest);
    tt_network_costs network;
    TT_TRY(describe_network(s, &network));
    if (s->memory == TUTTI_MEMORY_GPU) {
        *costs = tt_gpu_costs(topology, fullest, network);
        return TUTTI_OK;
    }
    *costs = tt_host_costs(topology, tt_transport_message_bytes(topology.machines, fullest),
                           s->cores > 0 && s->cores < fullest);
    costs->network = network;
    return TUTTI_OK;
}

static tutti_status ask_planner(const tutti_scenario *s, const tt_call *call, int *table,
                                tutti_prediction_fn *visit, void *context)
{
    tt_settings settings;
    TT_TRY(tt_settings_read(&settings));
    TT_TRY(tt_planner_check_forced(&settings, &call->signature));
    tt_link_costs costs;
    TT_TRY(describe_links(s, table, &costs));
    tt_network_costs actual = costs.network;
    if (s->latency > 0)
        actual.hop_ns = (uint32_t)(s->latency * 1e9 + 0.5);
    if (s->bandwidth > 0)
        actual.wire_ps_byte = (uint32_t)(1e12 / s->bandwidth + 0.5);

    tt_planner *planner;
    TT_TRY(tt_planner_create(0, s->ranks, &costs, &settings, &planner));
    tt_candidate candidates[TT_ALGO_COUNT];
    tt_algorithm choice;
    tutti_status status = tt_planner_explain(planner, call, &actual, candidates, &choice);
    tt_planner_destroy(planner);
    for (tt_algorithm i = TT_ALGO_ONE_SHOT; status == TUTTI_OK && i < TT_ALGO_COUNT; i++) {
        const tt_candidate *candidate = &candidates[i];
        visit(context, &(tutti_prediction){.size = sizeof(tutti_prediction),
                                           .algorithm = tt_algorithm_name(i),
                                           .obstacle = candidate->obstacle,
                                           .seconds = candidate->predicted
                                                          ? (double)candidate->picoseconds * 1e-12
                                                          : -1,
                                           .network_bytes = candidate->wire_bytes,
                                           .hops = (int)candidate->hops,
                                           .remote_peers = (int)candidate->remote_peers,
                                           .chosen = i == choice});
    }
    return status;
}

tutti_status tutti_predict(const tutti_scenario *scenario, tutti_prediction_fn *visit,
                           void *context)
{
    TT_REQUIRE(scenario);
    TT_REQUIRE(visit);
    tutti_scenario s;
    TT_TRY(read_scenario(scenario, &s));
    TT_TRY(check_cluster(&s));
    tt_call call;
    TT_TRY(describe_call(&s, &call));
    int *table = calloc(3 * (size_t)s.ranks, sizeof(int));
    if (!table)
        return TT_FAIL_SYSTEM("cannot allocate a list of machines");
    tutti_status status = ask_planner(&s, &call, table, visit, context);
    free(table);
    return status;
}
