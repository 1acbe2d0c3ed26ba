/* Divides a machine's cores, and its cgroups' CPU time, among its ranks. All atomics are relaxed:
 * they are read only after the wait for the other ranks, which orders them. */
#include "base/cores.h"
#include "bootstrap/state.h"

void tt_bootstrap_add_cores(tt_bootstrap *self)
{
    tt_bootstrap_header *header = self->header;
    self->cores = tt_cores_allowed();
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &self->cores))
            atomic_fetch_add_explicit(&header->ranks_on_core[core], 1, memory_order_relaxed);
}

void tt_bootstrap_add_quota(tt_bootstrap *self)
{
    self->quota = tt_cpu_quota_read("");
    atomic_store_explicit(&self->header->cgroups[self->arrival], self->quota.cgroup,
                          memory_order_relaxed);
}

static int64_t share_of_quota(const tt_bootstrap *self)
{
    if (!self->quota.cgroup)
        return INT64_MAX;
    int sharers = 0;
    for (size_t i = 0; i < TT_COUNT_OF(self->header->cgroups); i++)
        sharers += atomic_load_explicit(&self->header->cgroups[i], memory_order_relaxed) ==
                   self->quota.cgroup;
    return self->quota.millicores / TT_MAX(sharers, 1);
}

void tt_bootstrap_divide_cores(tt_bootstrap *self)
{
    tt_team *team = self->team;
    int64_t millicores = 0;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        uint32_t ranks =
            atomic_load_explicit(&self->header->ranks_on_core[core], memory_order_relaxed);
        team->local_cores += ranks > 0;
        /* Rounded up, so that three thirds make a core. */
        if (ranks > 0 && CPU_ISSET(core, &self->cores))
            millicores += TT_DIVIDE_UP(TT_WHOLE_CORE, ranks);
    }
    int64_t quota = share_of_quota(self);
    team->own_cores = (int)(TT_MIN(millicores, quota) / TT_WHOLE_CORE);
    team->lacks_quota = quota < TT_MIN(millicores, TT_WHOLE_CORE);
    team->numa_node = tt_numa_bound_node();
}
