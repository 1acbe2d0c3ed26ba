/* The slots of a rank that is bound to one NUMA node come from that node. */
#include <linux/mempolicy.h>
#include <sys/syscall.h>

#include "comm/comm.h"
#include "support/common.h"

#define MAX_NODES 1024

/* -1 if the page has no preference. */
static int preferred_node(const char *address)
{
    int mode;
    uint64_t nodes[MAX_NODES / 64] = {0};
    CHECK(syscall(SYS_get_mempolicy, &mode, nodes, MAX_NODES + 1, address, MPOL_F_ADDR) == 0);
    for (int node = 0; mode == MPOL_PREFERRED && node < MAX_NODES; node++)
        if (nodes[node / 64] >> node % 64 & 1)
            return node;
    return -1;
}

static void check_slots(const tt_sender *lane, int node)
{
    const char *middle =
        lane->slots + (size_t)lane->spare[lane->spare_count / 2] * lane->slot_bytes;
    CHECK(preferred_node(middle) == node);
}

static void bound(const rank_context *self)
{
    unsigned core, node;
    CHECK(getcpu(&core, &node) == 0);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    int32_t parts[2][3] = {{0}};
    CHECK_OK(tutti_alltoall(comm, parts[0], parts[1], 1, TUTTI_I32, TUTTI_HOST));

    tt_sender *const *senders = comm->transport.shm.senders;
    check_slots(&senders[TT_LANE_COLLECTIVE][(self->rank + 1) % self->size], (int)node);
    check_slots(senders[TT_LANE_MULTICAST], (int)node);
    CHECK(preferred_node((char *)comm->team.header) == -1);
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    if (syscall(SYS_get_mempolicy, NULL, NULL, 0, NULL, 0) != 0 ||
        access("/sys/devices/system/node", F_OK) != 0)
        SKIP("this system has no NUMA policies");
    ranks_run_with(&(rank_options){3, AS_PROCESSES, .no_comm = true}, bound);
    return 0;
}
