/* tutti plan, and tutti_predict under it. */
#include "cli/shell.h"
#include "common/fail.h"

#define FOUR_BY_TWO "tutti plan -n 8 --per-machine 2 --bytes 64M --json"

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
    shell(0, "for operation in AllReduce reduce reduce-scatter allgather alltoall broadcast gather "
             "scatter allgatherv reduce_scatterv alltoallv barrier; do tutti plan $operation -n 21 "
             "--interleaved --json | python3 -m json.tool || exit; done");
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

static void test_mistakes(void)
{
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

int main(void)
{
    test_choices();
    test_links();
    test_mistakes();
    test_function();
    return 0;
}
