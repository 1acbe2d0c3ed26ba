#include "control/peer_info.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/system.h"

/* Without /proc, each machine counts as having a kernel of its own. */
static uint64_t kernel_name(uint64_t machine)
{
    uint64_t words[5] = {0};
    bool known = tt_file_read((char *)words, sizeof words, "/proc/sys/kernel/random/boot_id");
    return known ? tt_mix(tt_mix(tt_mix(words[0]) + words[1]) + words[2]) + words[3] : machine;
}

tt_peer_info tt_peer_info_of_self(const tt_team *team, const cpu_set_t *cores,
                                  const tt_contact *contact)
{
    const tt_peer_entry *own = &team->entries[team->rank];
    const unsigned char *device = tt_team_device(team, team->rank);
    tt_peer_info info = {.machine = team->segment->header->serial,
                         .kernel = kernel_name(team->segment->header->serial),
                         .service = contact->service,
                         .pid = own->pid,
                         .world_rank = own->world_rank,
                         .cores = (uint16_t)CPU_COUNT(cores),
                         .has_device = device != NULL};
    while (info.first_core < CPU_SETSIZE - 1 && !CPU_ISSET(info.first_core, cores))
        info.first_core++;
    if (device)
        memcpy(info.device, device, sizeof info.device);
    gethostname(info.host, sizeof info.host - 1);
    tt_contact_pack(contact, info.contact, sizeof info.contact);
    return info;
}

tt_contact tt_peer_contact(const tt_peer_info *info)
{
    tt_contact contact;
    if (!tt_contact_unpack(info->contact, sizeof info->contact, &contact))
        contact = (tt_contact){0};
    contact.service = info->service;
    return contact;
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int by_machine(const void *left, const void *right, void *context)
{
    const tt_peer_info *peers = context;
    int a = *(const int *)left;
    int b = *(const int *)right;
    int order = COMPARE(peers[a].machine, peers[b].machine);
    return order ? order : a - b;
}

static int by_cores(const void *left, const void *right, void *context)
{
    const tt_peer_info *a = (const tt_peer_info *)context + *(const int *)left;
    const tt_peer_info *b = (const tt_peer_info *)context + *(const int *)right;
    int order = COMPARE(a->kernel, b->kernel);
    return order ? order : a->first_core - b->first_core;
}

/* Ranks whose cores begin at the same one are taken to share them all. */
static int most_ranks_per_core(tt_peer_info *peers, int *order, int size)
{
    qsort_r(order, (size_t)size, sizeof *order, by_cores, peers);
    int most = 1;
    for (int first = 0, end; first < size; first = end) {
        int cores = 1;
        for (end = first; end < size && by_cores(&order[first], &order[end], peers) == 0; end++)
            cores = TT_MAX(cores, peers[order[end]].cores);
        most = TT_MAX(most, TT_DIVIDE_UP(end - first, cores));
    }
    return most;
}

/* Returns how many machines there are. */
static int number_machines(tt_peer_info *peers, int *order, int size, int *machine_of,
                           int *index_of)
{
    qsort_r(order, (size_t)size, sizeof *order, by_machine, peers);
    for (int at = 0, first = 0; at < size; at++) {
        if (peers[order[at]].machine != peers[order[first]].machine)
            first = at;
        index_of[order[at]] = at - first;
        machine_of[order[at]] = order[first]; /* its lowest rank, for now */
    }
    int machines = 0;
    for (int rank = 0; rank < size; rank++)
        machine_of[rank] = index_of[rank] == 0 ? machines++ : machine_of[machine_of[rank]];
    return machines;
}

tutti_status tt_team_set_peers(tt_team *team, tt_peer_info *peers)
{
    int size = team->size;
    int *machine_of = malloc(3 * (size_t)size * sizeof(int));
    if (!machine_of)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    int *index_of = machine_of + size;
    int *ranks = index_of + size;
    for (int rank = 0; rank < size; rank++)
        ranks[rank] = rank;
    team->ranks_per_core = most_ranks_per_core(peers, ranks, size);
    team->crowded = team->ranks_per_core > 1;
    team->topology =
        (tt_topology){number_machines(peers, ranks, size, machine_of, index_of), machine_of};
    team->local_size = 0;
    team->all_see_rdma = true;
    team->ip_nics = team->rdma_nics = UINT8_MAX;
    for (int rank = 0; rank < size; rank++) {
        team->all_see_rdma &= peers[rank].sees_rdma != 0;
        team->ip_nics = TT_MIN(team->ip_nics, TT_MAX(peers[rank].ip_nics, 1));
        team->rdma_nics = TT_MIN(team->rdma_nics, TT_MAX(peers[rank].rdma_nics, 1));
        if (tt_team_is_local(team, rank))
            ranks[team->local_size++] = rank;
    }
    team->local_rank = index_of[team->rank];
    team->local_index_of = index_of;
    team->local_ranks = ranks;
    team->peers = peers;
    return TUTTI_OK;
}

void tt_team_free_peers(tt_team *team)
{
    free((void *)team->topology.machine_of);
    free((void *)team->peers);
}
