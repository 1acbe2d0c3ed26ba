/* tutti plan, and tutti_predict under it. */
#include <stddef.h>

#include "cli/shell.h"
#include "common/fail.h"

#define FOUR_BY_TWO "tutti plan -n 8 --per-machine 2 --bytes 64M --json"
#define H100S "tutti plan --memory gpu --network fabric --bandwidth 400Gbit --json"

static double time_of(const char *algorithm, const char *arguments)
{
    const char *text = shell(0, "%s | grep '\"name\": \"%s\"'", arguments, algorithm);
    return number_after(text, "\"time_us\": ");
}

static void test_choices(void)
{
    const char *text = shell(0, "tutti plan allreduce --ranks 16384 --bytes 1M");
    CHECK_CONTAINS(text, "allreduce of 1 MiB, f32 sum, 16384 ranks on 2048 machines");
    CHECK(occurrences(text, "<- chosen") == 1);
    CHECK_CONTAINS(text, "no: a rank would need too many connections");
    CHECK_CONTAINS(text, "only TUTTI_ORDER=any allows");
    CHECK_CONTAINS(text, "no: it has no plan for that collective");

    shell_expect(0, "\"chosen\": \"node-", FOUR_BY_TWO);
    shell_expect(0, "\"network_bytes\": 100663296", FOUR_BY_TWO " | grep name.*node-tree");
    shell_expect(0, "\"chosen\": \"binomial\"", "TUTTI_ALGO=binomial " FOUR_BY_TWO);
    shell_expect(0, "\"ring\", \"eligible\": true", "TUTTI_ORDER=any " FOUR_BY_TWO);
    shell_expect(1, "TUTTI_ALGO=ring cannot serve", "TUTTI_ALGO=ring " FOUR_BY_TWO);
    shell(
        0,
        "for operation in AllReduce reduce reduce-scatter allgather alltoall broadcast gather "
        "scatter allgatherv reduce_scatterv alltoallv gatherv scatterv scan exscan barrier; "
        "do tutti plan $operation -n 21 --interleaved --json | python3 -m json.tool || exit; done");
}

/* Each NIC carries 96 MiB, which takes 805 ms at 1 Gbit/s. */
static void test_links(void)
{
    const char *spellings[] = {"1Gbit", "'1 gbps'", "1Gb/s", "125MB/s", "1000MBIT/S", "125mbytes"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        char command[128];
        snprintf(command, sizeof command, FOUR_BY_TWO " --bandwidth %s", spellings[i]);
        double time = time_of("node-two-shot", command);
        CHECK(time > 805e3 && time < 830e3);
    }
    double slow = time_of("bruck", "tutti plan barrier -n 16 --per-machine 1 --latency 1ms --json");
    double fast = time_of("bruck", "tutti plan barrier -n 16 --per-machine 1 --latency 5us --json");
    CHECK(slow - fast > 4 * 994 && slow - fast < 4 * 996);
}

static void test_nics(void)
{
    double one = time_of("node-two-shot", FOUR_BY_TWO " --bandwidth 1Gbit");
    double two = time_of("node-two-shot", FOUR_BY_TWO " --bandwidth 1Gbit --nics 2");
    CHECK(two > 0.49 * one && two < 0.52 * one);
    /* A rank uses only one. */
    CHECK(time_of("node-two-shot", FOUR_BY_TWO " --bandwidth 1Gbit --nics 255") == two);
    CHECK(time_of("node-tree", H100S " -n 128 --bytes 1G --nics 8") <
          time_of("node-tree", H100S " -n 128 --bytes 1G") / 6);
}

static void test_gpus(void)
{
    shell_expect(0, "16 GPUs on 2 machines, fabric over 8 NICs each",
                 "tutti plan -n 16 --Memory GPU --network Fabric --NICs 8");
    shell_expect(0, "\"memory\": \"gpu\", \"network\": \"tcp\", \"nics\": 1",
                 "tutti plan --memory cuda --json");
    shell_expect(0, "the costs of long calls", "tutti plan --memory gpu");
    shell(0, "for operation in allreduce reduce reduce-scatter allgather alltoall broadcast gather "
             "scatter allgatherv reduce_scatterv alltoallv gatherv scatterv scan exscan barrier; "
             "do for ranks in 2 21; do "
             "tutti plan $operation -n $ranks --memory gpu --interleaved || exit; done; done");
    shell(0,
          "for ranks in 16 128 8192; do for bytes in 1M 128M 1G; do for network in tcp fabric; do "
          "tutti plan --memory gpu -n $ranks --bytes $bytes --network $network --nics 8 | "
          "grep '^node-.*<- chosen' || exit; done; done; done");
}

/* On 16 machines, 2 * 15 / 16 of the buffer leaves each at 8 * 50 GB/s. Half of those bytes are
 * partial sums, which for bf16 are twice as wide. */
static void test_gpus_approach_the_wire(void)
{
    double wire = 2.0 * 15 / 16 * (1 << 30) / 400e3;
    double f32 = time_of("node-tree", H100S " -n 128 --nics 8 --bytes 1G");
    double bf16 = time_of("node-tree", H100S " -n 128 --nics 8 --bytes 1G --type bf16");
    CHECK(f32 > wire && f32 < 1.3 * wire);
    CHECK(bf16 > 1.5 * wire && bf16 < 2 * wire);
}

static void test_mistakes(void)
{
    shell_expect(2, "one of: host, gpu", "tutti plan --memory auto");
    shell_expect(2, "one of: tcp, fabric", "tutti plan --network shm");
    shell_expect(2, "from 1 to 255", "tutti plan --nics 0");
    shell_expect(2, "from 1 to 255", "tutti plan --nics 256");
    shell_expect(2, "says bits or bytes", "tutti plan --bandwidth 100G");
    shell_expect(2, "says bits or bytes", "tutti plan --bandwidth 10gb/s");
    shell_expect(2, "from 2 to 65536", "tutti plan --ranks 65537");
    shell_expect(2, "must be one size", "tutti plan --bytes 1K,2K");
    shell_expect(2, "the latency is 5 s", "tutti plan --latency 5");
    shell_expect(2, "not a collective", "tutti plan sendrecv");
    shell_expect(2, "takes integers", "tutti plan --op band");
}

static void count_chosen(void *context, const tutti_prediction *row)
{
    CHECK(row->size == sizeof *row && (row->seconds > 0 || row->obstacle));
    *(int *)context += row->chosen;
}

static void test_function(void)
{
    int chosen = 0;
    int machines[] = {3, 1, 3, 1};
    tutti_scenario scenario = {sizeof scenario, "allgather", 100, .ranks = 4, .machines = machines};
    CHECK_OK(tutti_predict(&scenario, count_chosen, &chosen));
    machines[2] = 4;
    CHECK_STATUS(tutti_predict(&scenario, count_chosen, &chosen), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "rank 2's machine");
    scenario = (tutti_scenario){sizeof scenario, "barrier", .ranks = 1025};
    CHECK_STATUS(tutti_predict(&scenario, count_chosen, &chosen), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "at most 1024 ranks");
    CHECK_STATUS(tutti_predict(&(tutti_scenario){0}, count_chosen, &chosen), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_predict(NULL, count_chosen, &chosen), TUTTI_ERR_ARGUMENT);
    CHECK(chosen == 1);
}

static void keep_chosen(void *context, const tutti_prediction *row)
{
    if (row->chosen)
        *(double *)context = row->seconds;
}

static double seconds_of(tutti_scenario scenario)
{
    double seconds = 0;
    CHECK_OK(tutti_predict(&scenario, keep_chosen, &seconds));
    return seconds;
}

static void check_refused(tutti_scenario scenario, const char *reason)
{
    double seconds = 0;
    CHECK_STATUS(tutti_predict(&scenario, keep_chosen, &seconds), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), reason);
}

static void test_scenario_fields(void)
{
    int machines[] = {0, 0, 1, 1};
    tutti_scenario host = {sizeof host, "allreduce",         1 << 26, TUTTI_F32, TUTTI_SUM,
                           .ranks = 4,  .machines = machines};
    tutti_scenario gpu = host;
    gpu.memory = TUTTI_MEMORY_GPU;
    gpu.network = "fabric";
    double one_nic = seconds_of(gpu);
    gpu.nics = 2;
    CHECK(seconds_of(gpu) < one_nic && one_nic < seconds_of(host));

    /* A program whose header ends the struct before `memory` has other data there. */
    gpu.size = offsetof(tutti_scenario, memory);
    CHECK(seconds_of(gpu) == seconds_of(host));
    gpu.size = offsetof(tutti_scenario, network);
    check_refused(gpu, "not the struct's size");

    host.network = "shm";
    check_refused(host, "must be tcp or fabric");
    host.nics = -1;
    check_refused(host, "1 to 255 NICs");
    host.memory = (tutti_memory)2;
    check_refused(host, "not a tutti_memory");
}

int main(void)
{
    test_choices();
    test_links();
    test_nics();
    test_gpus();
    test_gpus_approach_the_wire();
    test_mistakes();
    test_function();
    test_scenario_fields();
    return 0;
}
