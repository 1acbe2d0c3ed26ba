#include "control/team.h"

#include <sched.h>
#include <stdio.h>

#include "control/mesh/mesh.h"
#include "control/peer_info.h"
#include "control/waiter.h"

static size_t states_offset(int size)
{
    return sizeof(tt_team_header) + (size_t)size * sizeof(tt_peer_entry);
}

/* One more state serves processes that raise a fault without having joined. */
size_t tt_team_section_bytes(int size)
{
    return states_offset(size) + (size_t)(size + 1) * sizeof(tt_rank_state);
}

tt_team tt_team_view(tt_segment *segment, int rank, const tt_settings *settings)
{
    tt_team_header *header = tt_segment_section(segment, TT_SECTION_CONTROL);
    int size = segment->header->size;
    return (tt_team){.segment = segment,
                     .header = header,
                     .entries = (tt_peer_entry *)(header + 1),
                     .states = (tt_rank_state *)((char *)header + states_offset(size)),
                     .rank = rank,
                     .size = size,
                     .settings = settings,
                     .topology = TT_ONE_MACHINE,
                     .local_rank = rank,
                     .local_size = size,
                     .numa_node = -1,
                     .ip_nics = 1,
                     .rdma_nics = 1};
}

bool tt_team_claim(const tt_team *team, int rank, uint64_t process, int pid, int world_rank,
                   tt_peer_state state)
{
    tt_peer_entry *entry = &team->entries[rank];
    /* Relaxed: the state publishes the rest. */
    if (!atomic_compare_exchange_strong_explicit(&entry->process, &(uint64_t){0}, process,
                                                 memory_order_relaxed, memory_order_relaxed))
        return false;
    entry->pid = pid;
    entry->world_rank = world_rank;
    /* Release: pairs with tt_team_state. It fails if the rank has been given up for lost. */
    atomic_compare_exchange_strong_explicit(&entry->state, &(uint32_t){TT_PEER_ABSENT}, state,
                                            memory_order_release, memory_order_relaxed);
    return true;
}

void tt_team_depart(const tt_team *team, tt_peer_state state)
{
    tt_team_mark_gone(team, team->rank, state);
    if (team->mesh)
        tt_mesh_depart(team->mesh, state);
}

/* Each reporter fills a record of its own before it competes for `fault_by`, so one that dies
 * halfway blocks nobody. */
void tt_team_raise(const tt_team *team, const tt_fault *fault)
{
    int reporter = team->own ? team->rank : team->size;
    tt_rank_state *state = &team->states[reporter];
    /* Relaxed: the claim only picks which thread writes the record. */
    if (atomic_exchange_explicit(&state->reporting, 1, memory_order_relaxed) == 0) {
        state->fault = *fault;
        /* Releases the record; sequentially consistent for the host executor's zero-copy reads. */
        atomic_compare_exchange_strong(&team->header->fault_by, &(uint32_t){0},
                                       1 + (uint32_t)reporter);
        tt_wake_sleeper(team, TT_EVERY_RANK, -1);
        for (int index = 0; index < team->local_size; index++)
            tt_wake_tagged(team, tt_team_local_peer(team, index), TT_ANY_EVENT);
    }
    /* Another of this rank's threads may hold the claim, and be about to publish. */
    while (team->own && !tt_team_failed(team))
        sched_yield();
    if (team->mesh)
        tt_mesh_wake(team->mesh);
}

tt_fault tt_fault_from_error(tutti_status status, int culprit)
{
    tt_fault fault = {.status = status};
    if (culprit >= 0)
        tt_rank_set_add(&fault.culprits, culprit);
    snprintf(fault.message, sizeof fault.message, "%s", tutti_last_error());
    return fault;
}

tutti_status tt_team_raise_own(const tt_team *team, tutti_status status)
{
    if (!tt_team_failed(team)) {
        tt_error_set("rank %d failed: %s", team->rank, tutti_last_error());
        tt_fault fault = tt_fault_from_error(status, team->rank);
        tt_team_raise(team, &fault);
    }
    return tt_team_error(team);
}

const tt_fault *tt_team_fault(const tt_team *team)
{
    /* Acquire: pairs with tt_team_raise. */
    int by = (int)atomic_load_explicit(&team->header->fault_by, memory_order_acquire);
    return by == 0 ? NULL : &team->states[by - 1].fault;
}

tutti_status tt_team_error(const tt_team *team)
{
    const tt_fault *fault = tt_team_fault(team);
    if (!fault)
        return TUTTI_OK;
    return TT_FAIL(fault->status, "%s%s", tt_attributes_prefix(team->attributes).text,
                   fault->message);
}

void tt_team_report_stall(const tt_team *team, tt_stall_source source, const tt_stall *stall)
{
    _Atomic uint64_t *words = team->own->stalls[source].words;
    tt_stall report = stall ? *stall : (tt_stall){0};
    /* Relaxed: this is the only writer. */
    report.reports = atomic_load_explicit(&words[0], memory_order_relaxed) / 2;
    tt_seqlock_write(words, &report, sizeof report);
    if (team->stalls_for_status)
        tt_seqlock_write(team->stalls_for_status[source].words, &report, sizeof report);
}

bool tt_team_read_stall(const tt_team *team, int rank, tt_stall_source source, tt_stall *stall)
{
    /* A waiter rewrites its report often, but takes only nanoseconds over it. */
    for (int attempt = 0; attempt < 100; attempt++)
        if (tt_seqlock_read(team->states[rank].stalls[source].words, stall, sizeof *stall))
            return stall->call.number != 0;
    return false;
}

void tt_team_write_chain(const tt_team *team, int rank, const tt_chain *chain)
{
    if (chain->count > 0)
        atomic_store_explicit(&team->header->has_chains, 1, memory_order_relaxed);
    if (tt_team_has_chains(team))
        tt_seqlock_write(team->states[rank].chain.words, chain,
                         chain->count ? tt_chain_bytes(chain->count) : sizeof chain->count);
}

bool tt_team_read_chain(const tt_team *team, int rank, tt_chain *chain)
{
    const _Atomic uint64_t *words = team->states[rank].chain.words;
    for (int attempt = 0; attempt < 100 && tt_team_has_chains(team); attempt++) {
        uint64_t count;
        if (!tt_seqlock_read(words, &count, sizeof count))
            continue;
        if (count == 0 || count > TT_CHAIN_ENTRIES)
            return false;
        if (tt_seqlock_read(words, chain, tt_chain_bytes(count)) && chain->count == count)
            return true;
    }
    return false;
}

void tt_team_mark_gone(const tt_team *team, int rank, tt_peer_state state)
{
    _Atomic uint32_t *word = &team->entries[rank].state;
    uint32_t before = atomic_load_explicit(word, memory_order_relaxed);
    /* Release: pairs with tt_team_gone. */
    while (!tt_peer_has_ended(before) &&
           !atomic_compare_exchange_weak_explicit(word, &before, state, memory_order_release,
                                                  memory_order_relaxed))
        continue;
}

tt_peer_state tt_team_state(const tt_team *team, int rank)
{
    /* Acquire: pairs with tt_team_mark_gone. */
    tt_peer_state state = atomic_load_explicit(&team->entries[rank].state, memory_order_acquire);
    return state == TT_PEER_ABSENT && team->peers ? TT_PEER_JOINED : state;
}

int tt_team_world_rank(const tt_team *team, int rank)
{
    return team->peers ? team->peers[rank].world_rank : team->entries[rank].world_rank;
}

int tt_team_pid(const tt_team *team, int rank)
{
    return team->peers ? team->peers[rank].pid : team->entries[rank].pid;
}

void tt_text_add_process(tt_text *text, const tt_team *team, int rank)
{
    tt_text_add(text, "pid %d", tt_team_pid(team, rank));
    if (!tt_team_is_local(team, rank))
        tt_text_add(text, " on %s", team->peers[rank].host);
}

void tt_team_publish_device(const tt_team *team, const unsigned char uuid[16])
{
    tt_peer_entry *own = &team->entries[team->rank];
    memcpy(own->device, uuid, sizeof own->device);
    /* Releases the UUID. */
    atomic_store_explicit(&own->has_device, 1, memory_order_release);
    tt_wake(team, TT_EVERY_RANK);
}

const unsigned char *tt_team_device(const tt_team *team, int rank)
{
    if (team->peers && team->peers[rank].has_device)
        return team->peers[rank].device;
    const tt_peer_entry *entry = &team->entries[rank];
    /* Acquire: pairs with tt_team_publish_device. */
    return atomic_load_explicit(&entry->has_device, memory_order_acquire) ? entry->device : NULL;
}
