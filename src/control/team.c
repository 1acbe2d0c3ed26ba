#include "control/team.h"

#include <stdio.h>

#include "control/mesh/mesh.h"
#include "control/waiter.h"

/* Each reporter fills a record of its own before it competes for `fault_by`, so one that dies
 * halfway blocks nobody. */
static void publish_fault(const tt_roster *roster, int reporter, _Atomic uint32_t *claim,
                          tt_fault *record, const tt_fault *fault)
{
    /* Relaxed: the claim only picks which thread writes the record. */
    if (atomic_exchange_explicit(claim, 1, memory_order_relaxed) != 0)
        return;
    *record = *fault;
    uint32_t none = 0;
    /* Releases the record; sequentially consistent for the guard on loans (host/loan.h). */
    atomic_compare_exchange_strong(&roster->header->fault_by, &none, 1 + (uint32_t)reporter);
    tt_wake_sleeper(roster, TT_EVERY_RANK);
}

void tt_roster_raise(const tt_roster *roster, const tt_fault *fault)
{
    publish_fault(roster, roster->rank, &roster->own->reporting, &roster->own->fault, fault);
    /* Another of this rank's threads may hold the claim, and be about to publish. */
    while (!tt_roster_failed(roster))
        sched_yield();
    if (roster->overlay)
        tt_overlay_kick(roster->overlay);
}

void tt_roster_raise_unseated(tt_segment *segment, const tt_fault *fault)
{
    tt_header *header = segment->header;
    tt_roster view = {.header = header, .seats = segment->seats, .size = header->size};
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

tutti_status tt_roster_raise_own(const tt_roster *roster, tutti_status status)
{
    if (!tt_roster_failed(roster)) {
        tt_error_set("rank %d failed: %s", roster->rank, tutti_last_error());
        tt_fault fault = tt_fault_from_error(status, roster->rank);
        tt_roster_raise(roster, &fault);
    }
    return tt_roster_error(roster);
}

const tt_fault *tt_roster_fault(const tt_roster *roster)
{
    /* Acquire: pairs with publish_fault. */
    int by = (int)atomic_load_explicit(&roster->header->fault_by, memory_order_acquire);
    if (by == 0)
        return NULL;
    return by > roster->size ? &roster->header->outsider_fault : &roster->seats[by - 1].fault;
}

tutti_status tt_roster_error(const tt_roster *roster)
{
    const tt_fault *fault = tt_roster_fault(roster);
    return fault ? TT_FAIL(fault->status, "%s", fault->message) : TUTTI_OK;
}

void tt_roster_report_stall(const tt_roster *roster, tt_stall_source source, const tt_stall *stall)
{
    _Atomic uint64_t *words = roster->own->stalls[source].words;
    tt_stall report = stall ? *stall : (tt_stall){0};
    /* Relaxed: this is the only writer. */
    report.reports = atomic_load_explicit(&words[0], memory_order_relaxed) / 2;
    tt_seqlock_write(words, &report, sizeof report);
}

bool tt_roster_read_stall(const tt_roster *roster, int rank, tt_stall_source source,
                          tt_stall *stall)
{
    /* A waiter rewrites its report often, but takes only nanoseconds over it. */
    for (int attempt = 0; attempt < 100; attempt++)
        if (tt_seqlock_read(roster->seats[rank].stalls[source].words, stall, sizeof *stall))
            return stall->call.number != 0;
    return false;
}

void tt_roster_write_chain(const tt_roster *roster, int rank, const tt_chain *chain)
{
    if (chain->count > 0)
        atomic_store_explicit(&roster->header->has_chains, 1, memory_order_relaxed);
    if (tt_roster_has_chains(roster))
        tt_seqlock_write(roster->seats[rank].chain.words, chain,
                         chain->count ? tt_chain_bytes(chain->count) : sizeof chain->count);
}

bool tt_roster_read_chain(const tt_roster *roster, int rank, tt_chain *chain)
{
    const _Atomic uint64_t *words = roster->seats[rank].chain.words;
    for (int attempt = 0; attempt < 100 && tt_roster_has_chains(roster); attempt++) {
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

void tt_roster_mark_gone(const tt_roster *roster, int rank, tt_seat_state state)
{
    _Atomic uint32_t *word = &roster->seats[rank].state;
    uint32_t before = atomic_load_explicit(word, memory_order_relaxed);
    /* Release: pairs with tt_roster_gone. */
    while ((before < TT_SEAT_LEFT || before == TT_SEAT_VANISHED) &&
           !atomic_compare_exchange_weak_explicit(word, &before, state, memory_order_release,
                                                  memory_order_relaxed))
        continue;
}

tt_seat_state tt_roster_state(const tt_roster *roster, int rank)
{
    /* Acquire: pairs with tt_roster_mark_gone. */
    tt_seat_state state = atomic_load_explicit(&roster->seats[rank].state, memory_order_acquire);
    return state == TT_SEAT_EMPTY && roster->members ? TT_SEAT_TAKEN : state;
}

int tt_roster_family_rank(const tt_roster *roster, int rank)
{
    return roster->members ? roster->members[rank].family_rank : roster->seats[rank].family_rank;
}

void tt_text_add_process(tt_text *text, const tt_roster *roster, int rank)
{
    if (tt_roster_is_local(roster, rank))
        tt_text_add(text, "pid %d", roster->seats[rank].pid);
    else
        tt_text_add(text, "pid %d on %s", roster->members[rank].pid, roster->members[rank].host);
}

void tt_roster_publish_card(const tt_roster *roster, const void *card, size_t bytes)
{
    tt_overlay_publish_card(roster->overlay, card, bytes);
}

const void *tt_roster_card(const tt_roster *roster, int rank)
{
    return tt_overlay_card(roster->overlay, rank);
}

void tt_roster_refresh(const tt_roster *roster, int rank)
{
    if (!tt_roster_is_local(roster, rank))
        tt_overlay_refresh(roster->overlay, rank);
}

void tt_roster_publish_device(const tt_roster *roster, const unsigned char uuid[16])
{
    memcpy(roster->own->device, uuid, sizeof roster->own->device);
    /* Releases the UUID. */
    atomic_store_explicit(&roster->own->has_device, 1, memory_order_release);
    tt_wake(roster, TT_EVERY_RANK);
}

const unsigned char *tt_roster_device(const tt_roster *roster, int rank)
{
    if (!tt_roster_is_local(roster, rank))
        return tt_overlay_device(roster->overlay, rank);
    const tt_seat *seat = &roster->seats[rank];
    return atomic_load_explicit(&seat->has_device, memory_order_acquire) ? seat->device : NULL;
}

void *tt_roster_gpu_page(const tt_roster *roster, int rank)
{
    return roster->segment->gpu_pages + (size_t)tt_roster_local_index(roster, rank) * TT_PAGE;
}

void *tt_roster_gpu_pair(const tt_roster *roster, int from, int to)
{
    size_t pair = (size_t)tt_roster_local_index(roster, from) * (size_t)roster->local_size +
                  (size_t)tt_roster_local_index(roster, to);
    return roster->segment->gpu_pairs + pair * TT_GPU_PAIR_BYTES;
}

_Atomic(void *) *tt_roster_process_slot(const tt_roster *roster)
{
    return &roster->segment->process_slot;
}
