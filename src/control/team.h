/* The memory that a communicator's ranks share, and one rank's view of it. It serves as the control
 * channel: each rank publishes in its seat who it is, what it called and what it waits for. */
#ifndef TT_CONTROL_TEAM_H
#define TT_CONTROL_TEAM_H

#include "base/topology.h"
#include "net/secret.h"
#include "shm/segment.h"

#define TT_EVERY_RANK (-1)

typedef struct {
    tt_segment *segment; /* this process's mapping, shared by its ranks */
    tt_header *header;
    tt_seat *seats; /* by rank; those of other machines are mirrors, and lag */
    tt_seat *own;
    int rank;
    int size;
    bool crowded; /* more ranks than cores; all ranks agree on it */

    tt_topology topology;
    int local_rank; /* its index among this machine's ranks, which keep their order */
    int local_size;
    const int *local_index_of; /* per rank: its index on its own machine; NULL with one machine */
    const int *local_ranks;    /* per index on this machine: the rank; NULL with one machine */

    /* With several machines: */
    struct tt_overlay *overlay;
    const struct tt_member *members; /* by rank */
    tt_secret secret;                /* this communicator's own */
    int ranks_per_core;              /* where they are most crowded */
    bool loopback_only;
    bool all_see_rdma;
} tt_roster;

static inline bool tt_roster_is_local(const tt_roster *roster, int rank)
{
    const int *machine_of = roster->topology.machine_of;
    return !machine_of || machine_of[rank] == machine_of[roster->rank];
}

static inline int tt_roster_local_index(const tt_roster *roster, int rank)
{
    return roster->local_index_of ? roster->local_index_of[rank] : rank;
}

static inline int tt_roster_local_member(const tt_roster *roster, int index)
{
    return roster->local_ranks ? roster->local_ranks[index] : index;
}

/* ---- Faults. Any thread may use these. ---- */

/* The abort flag: every wait looks at it. */
static inline bool tt_roster_failed(const tt_roster *roster)
{
    /* Relaxed: tt_roster_error acquires the report. */
    return atomic_load_explicit(&roster->header->fault_by, memory_order_relaxed) != 0;
}

/* Makes this every rank's lasting error, unless one came first, and wakes them all. */
void tt_roster_raise(const tt_roster *roster, const tt_fault *fault);

/* As tt_roster_raise, by a process that could not take a seat. */
void tt_roster_raise_unseated(tt_segment *segment, const tt_fault *fault);

/* This thread's last error as a report that blames one rank. */
tt_fault tt_fault_from_error(tutti_status status, int culprit);

/* Raises this thread's last error as this rank's own fault. Returns the lasting error. */
tutti_status tt_roster_raise_own(const tt_roster *roster, tutti_status status);

/* The lasting error's report, or NULL. */
const tt_fault *tt_roster_fault(const tt_roster *roster);

/* The lasting error, which also becomes this thread's last one; or TUTTI_OK. */
tutti_status tt_roster_error(const tt_roster *roster);

/* ---- What this rank publishes, and what it reads of others. ---- */

/* Publishes a stall, or with NULL its end. One thread at a time per source. */
void tt_roster_report_stall(const tt_roster *roster, tt_stall_source source, const tt_stall *stall);
bool tt_roster_read_stall(const tt_roster *roster, int rank, tt_stall_source source,
                          tt_stall *stall);

/* One thread at a time for each seat. */
void tt_roster_write_chain(const tt_roster *roster, int rank, const tt_chain *chain);
/* False if it has none. */
bool tt_roster_read_chain(const tt_roster *roster, int rank, tt_chain *chain);

/* If not, the seats need not be read, which would take a page for each. */
static inline bool tt_roster_has_chains(const tt_roster *roster)
{
    /* Relaxed: chains are read again and again. */
    return atomic_load_explicit(&roster->header->has_chains, memory_order_relaxed) != 0;
}

/* Any thread. Moves a rank to `state`, unless more than its vanishing is known already. */
void tt_roster_mark_gone(const tt_roster *roster, int rank, tt_seat_state state);

/* Once, and for good. */
void tt_roster_publish_device(const tt_roster *roster, const unsigned char uuid[16]);

/* NULL until that rank has published one. If a remote one did so after init, see tt_roster_refresh.
 */
const unsigned char *tt_roster_device(const tt_roster *roster, int rank);

/* Asks a remote rank for its device and its recent calls, and waits a moment for them. */
void tt_roster_refresh(const tt_roster *roster, int rank);

int tt_roster_family_rank(const tt_roster *roster, int rank);

/* Appends "pid 4100", with " on node7" if that is another machine. */
void tt_text_add_process(tt_text *text, const tt_roster *roster, int rank);

/* False unless both are on this machine. */
static inline bool tt_roster_same_process(const tt_roster *roster, int a, int b)
{
    return tt_roster_is_local(roster, a) && tt_roster_is_local(roster, b) &&
           tt_seat_process(&roster->seats[a]) == tt_seat_process(&roster->seats[b]);
}

tt_seat_state tt_roster_state(const tt_roster *roster, int rank);

/* All that a rank on this machine sent before it went is then visible. What a remote one sent may
 * still be on its way. */
static inline bool tt_roster_gone(const tt_roster *roster, int rank)
{
    return tt_roster_state(roster, rank) >= TT_SEAT_LEFT;
}

/* ---- Cards: what ranks on other machines need to reach a rank's links. ---- */

#define TT_CARD_BYTES 384

/* Once. */
void tt_roster_publish_card(const tt_roster *roster, const void *card, size_t bytes);

/* A remote rank's card, padded with zeros to TT_CARD_BYTES. The first call sends for it, so ask
 * only for those that are needed. NULL until it has come, which wakes this rank. */
const void *tt_roster_card(const tt_roster *roster, int rank);

/* ---- Room for the GPU layer: zeroed at first, and valid until this rank is destroyed. ---- */

/* One page per rank of this machine; the pages are adjacent, in the order of local indices. */
void *tt_roster_gpu_page(const tt_roster *roster, int rank);

/* TT_GPU_PAIR_BYTES for each directed pair of this machine's ranks. */
void *tt_roster_gpu_pair(const tt_roster *roster, int from, int to);

/* One pointer that this process's ranks of the communicator share. */
_Atomic(void *) *tt_roster_process_slot(const tt_roster *roster);

#endif
