#include "gpu/exec/sharing.h"

#include "base/log.h"
#include "gpu/exec/rank.h"

#define UUID_BYTES 16

static bool same_device(const tt_team *team, int a, int b)
{
    return memcmp(tt_team_device(team, a), tt_team_device(team, b), UUID_BYTES) == 0;
}

static bool are_time_sliced(const tt_gpu *gpu, int a, int b)
{
    return gpu->settings.gpu_path == TT_GPU_PATH_AUTO && same_device(gpu->team, a, b) &&
           !tt_team_same_process(gpu->team, a, b);
}

bool tt_gpu_is_time_sliced_with(const tt_gpu *gpu, int peer)
{
    return are_time_sliced(gpu, gpu->team->rank, peer);
}

bool tt_gpu_same_context(const tt_gpu *gpu, int peer)
{
    if (peer == gpu->team->rank)
        return true;
    return gpu->settings.gpu_path == TT_GPU_PATH_AUTO &&
           tt_team_same_process(gpu->team, gpu->team->rank, peer) &&
           tt_gpu_in_process(gpu, peer)->context == gpu->context->handle;
}

static void warn_of_sharing(const tt_gpu *gpu, const tt_rank_set *sharing)
{
    char names[TT_ERROR_BYTES / 4];
    tt_text text = tt_text_start(names, sizeof names);
    tt_text_add_ranks(&text, sharing);
    tt_log(TT_LOG_WARN, gpu->team->rank,
           "%s share a GPU with another rank; if each should have its own, select it before the "
           "first GPU call or set tutti_config.device",
           names);
}

static void compare_all(tt_gpu *gpu)
{
    const tt_team *team = gpu->team;
    tt_rank_set sharing = {{0}};
    for (int first = 0; first < team->local_size; first++) {
        int a = tt_team_local_peer(team, first);
        if (tt_rank_set_has(&sharing, a))
            continue;
        int count = 1;
        for (int second = first + 1; second < team->local_size; second++) {
            int b = tt_team_local_peer(team, second);
            if (same_device(team, a, b)) {
                tt_rank_set_add(&sharing, a);
                tt_rank_set_add(&sharing, b);
                gpu->sharing.any_time_sliced |= are_time_sliced(gpu, a, b);
                count++;
            }
        }
        gpu->sharing.max_ranks_per_gpu = TT_MAX(gpu->sharing.max_ranks_per_gpu, count);
    }
    bool all = gpu->sharing.any_time_sliced && gpu->sharing.ranks_on_gpu == team->size;
    for (int a = 0; a < team->size && all; a++)
        for (int b = 0; b < a; b++)
            all &= !tt_team_same_process(team, a, b);
    gpu->sharing.all_time_sliced = all;
    if (tt_rank_set_next(&sharing, 0) == team->rank)
        warn_of_sharing(gpu, &sharing);
}

bool tt_gpu_sharing_update(tt_gpu *gpu)
{
    tt_gpu_sharing *sharing = &gpu->sharing;
    const tt_team *team = gpu->team;
    while (sharing->known < team->local_size &&
           tt_team_device(team, tt_team_local_peer(team, sharing->known))) {
        int peer = tt_team_local_peer(team, sharing->known++);
        sharing->context_ranks += tt_gpu_same_context(gpu, peer);
        sharing->ranks_on_gpu += same_device(team, team->rank, peer);
        sharing->time_sliced |= tt_gpu_is_time_sliced_with(gpu, peer);
        if (sharing->known == team->local_size)
            compare_all(gpu);
    }
    return sharing->known == team->local_size;
}
