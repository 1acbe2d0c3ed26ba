#include "control/team.h"

#include <stdio.h>

#include "control/mesh/mesh.h"
#include "control/waiter.h"

/* Each reporter fills a record of its own before it competes for `fault_by`, so one that dies
 * halfway blocks nobody. */
static void publish_fault(const tt_team *team, int reporter, _Atomic uint32_t *claim,
                          tt_fault *record, const tt_fault *fault)
{
    /* Relaxed: the claim only picks which thread writes the record. */
    if (atomic_exchange_explicit(claim, 1, memory_order_relaxed) != 0)
        return;
    *record = *fault;
    uint32_t none = 0;
    /* Releases the record; sequentially consistent for the guard on loans (host/loan.h). */
    atomic_compare_exchange_strong(&team->header->fault_by, &none, 1 + (uint32_t)reporter);
    tt_wake_sleeper(team, TT_EVERY_RANK);
}

void tt_team_raise(const tt_team *team, const tt_fault *fault)
{
    publish_fault(team, team->rank, &team->own->reporting, &team->own->fault, fault);
    /* Another of this rank's threads may hold the claim, and be about to publish. */
    while (!tt_team_failed(team))
        sched_yield();
    if (team->mesh)
        tt_mesh_kick(team->mesh);
}

void tt_team_raise_unjoined(tt_segment *segment, const tt_fault *fault)
{
    tt_header *header = segment->header;
    tt_team view = {.header = header, .states = segment->states, .size = header->size};
    publish_fault(&view, view.size, &header->outsider_reporting, &header->outsider_fault, fault);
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
    /* Acquire: pairs with publish_fault. */
    int by = (int)atomic_load_explicit(&team->header->fault_by, memory_order_acquire);
    if (by == 0)
        return NULL;
    return by > team->size ? &team->header->outsider_fault : &team->states[by - 1].fault;
}

tutti_status tt_team_error(const tt_team *team)
{
    const tt_fault *fault = tt_team_fault(team);
    return fault ? TT_FAIL(fault->status, "%s", fault->message) : TUTTI_OK;
}

void tt_team_report_stall(const tt_team *team, tt_stall_source source, const tt_stall *stall)
{
    _Atomic uint64_t *words = team->own->stalls[source].words;
    tt_stall report = stall ? *stall : (tt_stall){0};
    /* Relaxed: this is the only writer. */
    report.reports = atomic_load_explicit(&words[0], memory_order_relaxed) / 2;
    tt_seqlock_write(words, &report, sizeof report);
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
    _Atomic uint32_t *word = &team->states[rank].state;
    uint32_t before = atomic_load_explicit(word, memory_order_relaxed);
    /* Release: pairs with tt_team_gone. */
    while ((before < TT_PEER_LEFT || before == TT_PEER_UNREACHABLE) &&
           !atomic_compare_exchange_weak_explicit(word, &before, state, memory_order_release,
                                                  memory_order_relaxed))
        continue;
}

tt_peer_state tt_team_state(const tt_team *team, int rank)
{
    /* Acquire: pairs with tt_team_mark_gone. */
    tt_peer_state state = atomic_load_explicit(&team->states[rank].state, memory_order_acquire);
    return state == TT_PEER_ABSENT && team->peers ? TT_PEER_JOINED : state;
}

int tt_team_world_rank(const tt_team *team, int rank)
{
    return team->peers ? team->peers[rank].world_rank : team->states[rank].world_rank;
}

void tt_text_add_process(tt_text *text, const tt_team *team, int rank)
{
    if (tt_team_is_local(team, rank))
        tt_text_add(text, "pid %d", team->states[rank].pid);
    else
        tt_text_add(text, "pid %d on %s", team->peers[rank].pid, team->peers[rank].host);
}

void tt_team_publish_address(const tt_team *team, const void *card, size_t bytes)
{
    tt_mesh_publish_address(team->mesh, card, bytes);
}

const void *tt_team_address(const tt_team *team, int rank)
{
    return tt_mesh_address(team->mesh, rank);
}

void tt_team_refresh(const tt_team *team, int rank)
{
    if (!tt_team_is_local(team, rank))
        tt_mesh_refresh(team->mesh, rank);
}

void tt_team_publish_device(const tt_team *team, const unsigned char uuid[16])
{
    memcpy(team->own->device, uuid, sizeof team->own->device);
    /* Releases the UUID. */
    atomic_store_explicit(&team->own->has_device, 1, memory_order_release);
    tt_wake(team, TT_EVERY_RANK);
}

const unsigned char *tt_team_device(const tt_team *team, int rank)
{
    if (!tt_team_is_local(team, rank))
        return tt_mesh_device(team->mesh, rank);
    const tt_rank_state *seat = &team->states[rank];
    return atomic_load_explicit(&seat->has_device, memory_order_acquire) ? seat->device : NULL;
}

void *tt_team_gpu_page(const tt_team *team, int rank)
{
    return team->segment->gpu_pages + (size_t)tt_team_local_index(team, rank) * TT_PAGE;
}

void *tt_team_gpu_pair(const tt_team *team, int from, int to)
{
    size_t pair = (size_t)tt_team_local_index(team, from) * (size_t)team->local_size +
                  (size_t)tt_team_local_index(team, to);
    return team->segment->gpu_pairs + pair * TT_GPU_PAIR_BYTES;
}

_Atomic(void *) *tt_team_process_slot(const tt_team *team)
{
    return &team->segment->process_slot;
}
