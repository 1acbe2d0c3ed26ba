/* What crosses between GPUs in an all-reduce, as the simulator counts it. A remote read costs
 * microseconds on real links and nothing on one GPU, so no timing there would show it. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/job.h"
#include "gpu/simulator/traffic.h"

#define LONG_BYTES (6 * MIB)     /* too long for the flagged protocol */
#define MIDDLE_BYTES (512 * KIB) /* flagged only on NVLink */
#define SHORT_BYTES (2 * KIB)
#define LATE_MICROSECONDS 100000

/* A message costs an envelope and two counts. These bound the messages to a peer in one call. */
#define MESSAGE_CONTROL_BYTES 32
#define MAX_LONG_MESSAGES 256
#define MAX_SHORT_MESSAGES 2

typedef struct {
    size_t bytes;
    sim_access_kind kind; /* of the accesses that carry the payload */
    size_t expansion;
    size_t max_messages;
} protocol;

static sim_traffic take_traffic(const gpu_rank *self, int owner)
{
    __typeof__(sim_traffic_take) *take;
    CHECK((*(void **)&take = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "sim_traffic_take")));
    return take(self->rank, owner);
}

static bool is_as_planned(const gpu_rank *self, const protocol *used, const sim_traffic *seen)
{
    uint64_t payload = used->expansion * 2 * used->bytes / (size_t)self->size;
    uint64_t written = 0;
    for (int kind = 0; kind < SIM_ACCESS_KINDS; kind++) {
        if (seen->read[kind] > 0)
            return false;
        written += seen->written[kind];
    }
    return seen->written[used->kind] >= payload &&
           written - payload <= used->max_messages * MESSAGE_CONTROL_BYTES;
}

static void print_traffic(const gpu_rank *self, int peer, const sim_traffic *seen)
{
    static const char *const kinds[SIM_ACCESS_KINDS] = {"data", "control words", "lines"};
    for (int kind = 0; kind < SIM_ACCESS_KINDS; kind++)
        fprintf(stderr, "GPU %d read %zu and wrote %zu bytes of %s on GPU %d\n", self->rank,
                (size_t)seen->read[kind], (size_t)seen->written[kind], kinds[kind], peer);
}

static void check_traffic(const gpu_rank *self, const protocol *used)
{
    sim_traffic host = take_traffic(self, SIM_HOST);
    CHECK(host.read[SIM_DATA] == 0 && host.read[SIM_LINES] == 0);
    for (int peer = 0; peer < self->size; peer++) {
        sim_traffic seen = take_traffic(self, peer);
        if (peer != self->rank && !is_as_planned(self, used, &seen)) {
            print_traffic(self, peer, &seen);
            FAIL("that is not the plan's traffic for %zu bytes", used->bytes);
        }
    }
}

/* The first call connects, and in the second a rank is late. Waiting must add no traffic, so that
 * case covers the punctual one. */
static void run_protocol(gpu_rank *self, const protocol *used)
{
    case_spec spec = {CASE_ALLREDUCE, TUTTI_F32, TUTTI_SUM, used->bytes / sizeof(float)};
    op_case *test = gpu_prepare(self, spec);
    for (int call = 0; call < 2; call++) {
        for (int owner = 0; owner <= SIM_HOST; owner++)
            take_traffic(self, owner);
        gpu_barrier(self);
        if (call == 1 && self->rank == 1)
            sleep_microseconds(LATE_MICROSECONDS);
        CHECK_OK(case_issue(test));
        CUDA(cuStreamSynchronize, self->stream);
        if (call > 0)
            check_traffic(self, used);
    }
    case_finish(test);
}

static void both_protocols(gpu_rank *self)
{
    run_protocol(self, &(protocol){LONG_BYTES, SIM_DATA, 1, MAX_LONG_MESSAGES});
    run_protocol(self, &(protocol){SHORT_BYTES, SIM_LINES, 2, MAX_SHORT_MESSAGES});
    bool flagged = strcmp(self->place->topology, "nvlink") == 0;
    run_protocol(self, &(protocol){MIDDLE_BYTES, flagged ? SIM_LINES : SIM_DATA, flagged ? 2 : 1,
                                   MAX_LONG_MESSAGES});
}

/* Only some pairs are far apart, but no rank may poll flagged data in host memory. */
static void through_host_memory(gpu_rank *self)
{
    gpu_run_case(self,
                 (case_spec){CASE_ALLREDUCE, TUTTI_F32, TUTTI_SUM, SHORT_BYTES / sizeof(float)});
    gpu_run_case(self, (case_spec){CASE_SHIFT, TUTTI_U8, .count = SHORT_BYTES, .root = 1});
    sim_traffic host = take_traffic(self, SIM_HOST);
    CHECK(host.read[SIM_DATA] > 0 && host.read[SIM_LINES] == 0 && host.written[SIM_LINES] == 0);
}

/* See simulator/nvml.c. */
static void describe_machine(const char *nvml, const char *level)
{
    CHECK(setenv("TESTS_NVML", nvml, 1) == 0 && setenv("TUTTI_P2P_LEVEL", level, 1) == 0);
}

int main(void)
{
    gpu_require_traced_kernels();
    placement places[] = {
        {"processes on 2 GPUs", 2, 1, .gpus = "01", .topology = "pcie"},
        {"threads on 4 GPUs", 1, 4, .gpus = "0123", .topology = "nvlink"},
        {"processes on 8 GPUs", 8, 1, .gpus = "01234567", .topology = "nvlink"},
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        places[i].algorithm = "two-shot";
        places[i].memory = POOLED; /* no peer can map it, so all goes through FIFOs */
        places[i].counts_traffic = true;
        describe_machine(strcmp(places[i].topology, "nvlink") == 0 ? "switch" : "pcie", "sys");
        gpu_run(&places[i], both_protocols);
    }
    describe_machine("bridges", "nvl");
    gpu_run(&(placement){"NVLink for one pair", 3, 1, .gpus = "012", .topology = "pcie",
                         .memory = POOLED, .counts_traffic = true},
            through_host_memory);
    return 0;
}
