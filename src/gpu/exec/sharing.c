#include "gpu/exec/sharing.h"

#include "base/log.h"
#include "gpu/exec/rank.h"

#define UUID_BYTES 16

static bool same_device(const tt_team *team, int a, int b)
{
    return memcmp(tt_team_device(team, a), tt_team_device(team, b), UUID_BYTES) == 0;
}

static bool take_turns(const tt_gpu *gpu, int a, int b)
{
    return gpu->settings.gpu_path == TT_GPU_PATH_AUTO && same_device(gpu->team, a, b) &&
           !tt_team_same_process(gpu->team, a, b);
}

bool tt_gpu_takes_turns_with(const tt_gpu *gpu, int peer)
{
    return take_turns(gpu, gpu->team->rank, peer);
}

bool tt_gpu_is_sibling(const tt_gpu *gpu, int peer)
{
    if (peer == gpu->team->rank)
        return true;
    return gpu->settings.gpu_path == TT_GPU_PATH_AUTO &&
           tt_team_same_process(gpu->team, gpu->team->rank, peer) &&
           gpu->house->residents[peer].context == gpu->context->handle;
}

static void say_who_shares(const tt_gpu *gpu, const tt_rank_set *sharing)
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
    for (int a = 0; a < team->size; a++) {
        if (tt_rank_set_has(&sharing, a))
            continue;
        int sharers = 1;
        for (int b = a + 1; b < team->size; b++) {
            if (same_device(team, a, b)) {
                tt_rank_set_add(&sharing, a);
                tt_rank_set_add(&sharing, b);
                gpu->census.any_takes_turns |= take_turns(gpu, a, b);
                sharers++;
            }
        }
        gpu->census.most_sharers = TT_MAX(gpu->census.most_sharers, sharers);
    }
    if (tt_rank_set_next(&sharing, 0) == team->rank)
        say_who_shares(gpu, &sharing);
}

bool tt_gpu_census_update(tt_gpu *gpu)
{
    tt_gpu_census *census = &gpu->census;
    const tt_team *team = gpu->team;
    while (census->known < team->size && tt_team_device(team, census->known)) {
        int peer = census->known++;
        census->siblings += tt_gpu_is_sibling(gpu, peer);
        census->sharers += same_device(team, team->rank, peer);
        census->takes_turns |= tt_gpu_takes_turns_with(gpu, peer);
        if (census->known == team->size)
            compare_all(gpu);
    }
    return census->known == team->size;
}
