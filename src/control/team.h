/* A team is one rank's view of a communicator's ranks: where they are, and what they publish about
 * themselves. Every layer above reports faults and stalls through it. */
#ifndef TT_CONTROL_TEAM_H
#define TT_CONTROL_TEAM_H

#include "base/loop.h"
#include "base/settings.h"
#include "base/topology.h"
#include "control/attributes.h"
#include "control/state.h"
#include "net/secret.h"
#include "shm/segment.h"

#define TT_EVERY_RANK (-1)

typedef struct {
    tt_segment *segment;
    tt_team_header *header;
    /* By rank. Those of other machines are copies, and lag. */
    tt_peer_entry *entries;
    tt_rank_state *states;
    tt_rank_state *own; /* NULL until this rank has joined */
    int rank;
    int size;
    bool crowded;       /* more ranks than cores; all ranks agree on it */
    int ranks_per_core; /* where they are most crowded */
    const tt_settings *settings;
    const tt_attributes *attributes;    /* NULL during the bootstrap */
    tt_stall_record *stalls_for_status; /* NULL, or where `tutti status` reads this rank's stalls */

    tt_topology topology;
    int local_rank; /* its index among this machine's ranks, which keep their order */
    int local_size;
    int first_local_rank;      /* local_rank in the communicator that this one descends from */
    int local_cores;           /* that this machine's ranks may run on, together */
    int own_cores;             /* its share of them and of its CPU quota, rounded down */
    bool lacks_quota;          /* polling without a pause would exceed that share of the quota */
    int numa_node;             /* that it is bound to, or -1 */
    const int *local_index_of; /* per rank: its index on its own machine; NULL with one machine */
    const int *local_ranks;    /* per index on this machine: the rank; NULL with one machine */
    /* How many equally fast NICs each machine has at least, for TCP and for RDMA. At least 1. */
    int ip_nics;
    int rdma_nics;

    /* With several machines: */
    struct tt_mesh *mesh;
    const struct tt_peer_info *peers; /* by rank */
    tt_secret secret;                 /* this communicator's own */
    bool loopback_only;
    bool all_see_rdma;
} tt_team;

/* ---- For the bootstrap ---- */

size_t tt_team_section_bytes(int size);

/* A view of a segment in which every rank is on this machine, and this one has yet to join. */
tt_team tt_team_view(tt_segment *segment, int rank, const tt_settings *settings);

/* Sets a rank's identity, and then its state. False if another process has claimed the rank. */
bool tt_team_claim(const tt_team *team, int rank, uint64_t process, int pid, int world_rank,
                   tt_peer_state state);

/* Tells the others that this rank has left, or that its process is exiting. */
void tt_team_depart(const tt_team *team, tt_peer_state state);

/* ---- Placement ---- */

/* How often a rank does something that it would usually do every `usual`. With hundreds of ranks
 * to a core, their wake-ups would otherwise leave no time for anything else. */
static inline int64_t tt_team_period(const tt_team *team, int64_t usual)
{
    return TT_MAX(usual, TT_MIN(team->ranks_per_core * TT_MILLISECOND, TT_SLOW_TICK));
}

static inline bool tt_team_is_local(const tt_team *team, int rank)
{
    const int *machine_of = team->topology.machine_of;
    return !machine_of || machine_of[rank] == machine_of[team->rank];
}

static inline int tt_team_local_index(const tt_team *team, int rank)
{
    return team->local_index_of ? team->local_index_of[rank] : rank;
}

static inline int tt_team_local_peer(const tt_team *team, int index)
{
    return team->local_ranks ? team->local_ranks[index] : index;
}

/* The most ranks on one machine. */
static inline int tt_team_fullest_machine(const tt_team *team)
{
    int fullest = 1;
    for (int rank = 0; rank < team->size; rank++)
        fullest = TT_MAX(fullest, tt_team_local_index(team, rank) + 1);
    return fullest;
}

/* The name of a local rank's process. */
static inline uint64_t tt_team_process(const tt_team *team, int rank)
{
    /* Relaxed: it never changes once it is set. */
    return atomic_load_explicit(&team->entries[rank].process, memory_order_relaxed);
}

/* False unless both are on this machine. */
static inline bool tt_team_same_process(const tt_team *team, int a, int b)
{
    return tt_team_is_local(team, a) && tt_team_is_local(team, b) &&
           tt_team_process(team, a) == tt_team_process(team, b);
}

/* Its rank in the first communicator, from which this one was split or shrunk. */
int tt_team_world_rank(const tt_team *team, int rank);
int tt_team_pid(const tt_team *team, int rank);

/* Appends "pid 4100", with " on node7" if that is another machine. */
void tt_text_add_process(tt_text *text, const tt_team *team, int rank);

/* ---- Faults. Any thread may use these. ---- */

/* The abort flag, which every wait checks. */
static inline bool tt_team_failed(const tt_team *team)
{
    /* Relaxed: tt_team_error acquires the report. */
    return atomic_load_explicit(&team->header->fault_by, memory_order_relaxed) != 0;
}

/* Makes this every rank's sticky error, unless one came first, and wakes them all. A process that
 * has the segment may do so without having joined. */
void tt_team_raise(const tt_team *team, const tt_fault *fault);

/* This thread's last error as a report that names one rank, or with -1 none. */
tt_fault tt_fault_from_error(tutti_status status, int culprit);

/* Raises this thread's last error as this rank's own fault. Returns the sticky error. */
tutti_status tt_team_raise_own(const tt_team *team, tutti_status status);

/* The sticky error's report, or NULL. */
const tt_fault *tt_team_fault(const tt_team *team);

/* The sticky error, which also becomes this thread's last one, after this rank's name for the
 * communicator; or TUTTI_OK. */
tutti_status tt_team_error(const tt_team *team);

/* ---- What this rank publishes, and what it reads of others. ---- */

/* Publishes a stall, or with NULL its end. One thread at a time per source. */
void tt_team_report_stall(const tt_team *team, tt_stall_source source, const tt_stall *stall);
bool tt_team_read_stall(const tt_team *team, int rank, tt_stall_source source, tt_stall *stall);

/* One thread at a time for each rank. */
void tt_team_write_chain(const tt_team *team, int rank, const tt_chain *chain);

/* False if it has none. */
bool tt_team_read_chain(const tt_team *team, int rank, tt_chain *chain);

/* If not, the ranks' states need not be read, which would take a page for each. */
static inline bool tt_team_has_chains(const tt_team *team)
{
    /* Relaxed: chains are read again and again. */
    return atomic_load_explicit(&team->header->has_chains, memory_order_relaxed) != 0;
}

tt_peer_state tt_team_state(const tt_team *team, int rank);

/* All that a rank on this machine sent before it went is then visible. What a remote one sent may
 * still be on its way. */
static inline bool tt_team_gone(const tt_team *team, int rank)
{
    return tt_team_state(team, rank) >= TT_PEER_LEFT;
}

/* Any thread. Moves a rank to `state`, unless it is already known to have ended. */
void tt_team_mark_gone(const tt_team *team, int rank, tt_peer_state state);

/* Once. */
void tt_team_publish_device(const tt_team *team, const unsigned char uuid[16]);

/* NULL until that rank has published one. If a remote one did so after init, see tt_team_refresh.
 */
const unsigned char *tt_team_device(const tt_team *team, int rank);

/* With several machines: the number of a rank's first GPU collective; 0 if it has made none, or
 * TT_NEVER_ON_GPU. It is known here before that call is in the rank's history, whose release and
 * acquire order it. */
static inline uint64_t tt_team_first_on_gpu(const tt_team *team, int rank)
{
    return atomic_load_explicit(&team->entries[rank].first_on_gpu, memory_order_relaxed);
}

/* Once. All ranks are told of a number, but TT_NEVER_ON_GPU travels only with the status. */
void tt_team_publish_first_on_gpu(const tt_team *team, uint64_t number);

/* Asks a remote rank for its device and its recent calls, and waits a moment for them. */
void tt_team_refresh(const tt_team *team, int rank);

/* ---- Endpoint addresses: what ranks on other machines need to reach a rank's transport. ---- */

/* Once. */
void tt_team_publish_address(const tt_team *team, const void *address, size_t bytes);

/* A remote rank's address, padded with zeros to TT_ADDRESS_BYTES. The first call requests it, so
 * ask only for those that are needed. NULL until it has come, which wakes this rank. */
const void *tt_team_address(const tt_team *team, int rank);

#endif
