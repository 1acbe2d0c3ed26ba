/* GPUDirect RDMA from kernel to kernel, on the simulator and tests/transport/strict_provider.c. */
#include <dlfcn.h>
#include <stdlib.h>

#include "gpu/job.h"
#include "transport/strict_provider.h"

static strict_counts *strict;

static void long_and_short_calls(gpu_rank *self)
{
    const case_kind kinds[] = {CASE_ALLREDUCE, CASE_REDUCE_SCATTER, CASE_ALLGATHER, CASE_SHIFT};
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++)
        gpu_run_case(self, (case_spec){kinds[i / 2], TUTTI_BF16, TUTTI_SUM, i % 2 ? 400009 : 77,
                                       .root = 1, .seed = i});
}

static void expect_gpudirect(gpu_rank *self)
{
    long_and_short_calls(self);
    long registrations = strict->registrations;
    CHECK(strict->dmabuf_registrations == !strict->declines_dmabuf);
    CHECK(strict->cuda_registrations == strict->declines_dmabuf);
    CHECK(strict->reads_from_gpu > 0);
    /* A message that waits too long for its receive lands in host memory, so this one is late. */
    int32_t *values = gpu_ints(self, MIB / 4, self->rank);
    int peer = (self->rank + self->size / 2) % self->size;
    for (int sender = 0; sender < 2; sender++) {
        if ((self->rank > peer) == sender) {
            sleep_microseconds(200000);
            CHECK_OK(tutti_send(self->comm, values, MIB / 4, TUTTI_I32, peer, self->stream));
        } else {
            CHECK_OK(tutti_recv(self->comm, values, MIB / 4, TUTTI_I32, peer, self->stream));
        }
        gpu_expect_ints(self, values, MIB / 4, self->rank < peer ? self->rank : peer);
    }
    CHECK(strict->reads_into_gpu > 0 && strict->flushes > 0);
    CHECK(strict->registrations == registrations);
}

/* The slots are registered anew, under another key. */
static void expect_gpudirect_after_resume(gpu_rank *self)
{
    long_and_short_calls(self);
    CHECK_OK(tutti_suspend(self->comm));
    tutti_memory_usage usage = {sizeof usage};
    CHECK_OK(tutti_memory_stats(self->comm, TUTTI_MEMORY_GPU, &usage));
    CHECK(usage.released >= 32 * MIB && usage.held < MIB);
    long reads = strict->reads_from_gpu;
    CHECK_OK(tutti_resume(self->comm));
    long_and_short_calls(self);
    CHECK(strict->dmabuf_registrations == 2 && strict->reads_from_gpu > reads);
}

static void expect_host_slots(gpu_rank *self)
{
    long_and_short_calls(self);
    CHECK(strict->dmabuf_registrations + strict->cuda_registrations + strict->reads_from_gpu == 0);
}

static void run(placement place, _Atomic bool *setting, gpu_body *body, const char *logged)
{
    place.fabric = place.logs = true;
    if (setting)
        *setting = true;
    char *log = gpu_run_for_log(&place, body);
    if (setting)
        *setting = false;
    if (strstr(log, place.name))
        CHECK_CONTAINS(log, logged);
    free(log);
}

int main(void)
{
    void *provider = dlopen(STRICT_PROVIDER, RTLD_NOW);
    CHECK(provider && (strict = dlsym(provider, "strict_provider_counts")));
    CHECK(setenv("TUTTI_GDR_LEVEL", "sys", 1) == 0);
    strict->needs_flush = true;

    const char *direct = "rank 0 sends to rank 1 from GPU memory, by GPUDirect RDMA";
    const char *indirect = "rank 0 sends to rank 1 through host memory, since";
    run((placement){"by dmabuf", 4, 1, .machines = "abba", .gpus = "0011"}, NULL, expect_gpudirect,
        "from GPU memory, by GPUDirect RDMA");
    placement pair = {"by address", 2, 1, .machines = "ab"};
    run(pair, &strict->declines_dmabuf, expect_gpudirect, direct);
    pair.name = "after a suspension";
    run(pair, NULL, expect_gpudirect_after_resume, direct);
    pair.name = "without FI_HMEM";
    run(pair, &strict->declines_hmem, expect_host_slots, "offers no FI_HMEM");
    pair.name = "without registration";
    run(pair, &strict->fails_gpu_registration, expect_host_slots, indirect);
    pair.name = "beside a host rank";
    pair.host_ranks = 2;
    run(pair, NULL, long_and_short_calls, indirect);
    return 0;
}
