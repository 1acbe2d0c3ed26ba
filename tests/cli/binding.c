/* Shares of the processors: on a made-up machine with two threads a core, and on this one. */
#include "common/binding.h"
#include "cli/shell.h"

enum { CORES = 6, THREADS = 2 * CORES };

static void check_shares(const cpu_list *cpus, int ranks)
{
    cpu_set_t taken;
    CPU_ZERO(&taken);
    int total = 0;
    int half_cores = 0;
    for (int rank = 0; rank < ranks; rank++) {
        cpu_set_t share;
        CHECK(binding_share(cpus, rank, ranks, &share));
        CHECK(CPU_COUNT(&share) >= (ranks <= CORES ? CORES / ranks * 2 : 1));
        total += CPU_COUNT(&share);
        CPU_OR(&taken, &taken, &share);
        for (int core = 0; core < CORES; core++)
            half_cores += !CPU_ISSET(core, &share) != !CPU_ISSET(core + CORES, &share);
    }
    CHECK(total == THREADS && CPU_COUNT(&taken) == THREADS);
    CHECK(half_cores == (ranks > CORES ? 2 * (ranks - CORES) : 0));
}

static void test_made_up_machine(void)
{
    cpu_list cpus = {.count = THREADS};
    for (int i = 0; i < THREADS; i++)
        cpus.at[i] = (cpu){0, i / 2, i / 2 + i % 2 * CORES};
    for (int ranks = 1; ranks <= THREADS; ranks++)
        check_shares(&cpus, ranks);
    cpu_set_t share;
    CHECK(!binding_share(&cpus, 0, THREADS + 1, &share));
}

static int distinct_masks(int ranks, const char *option)
{
    return occurrences(
        shell(0, "tutti run -n %d %s grep Cpus_allowed_list /proc/self/status | sort -u", ranks,
              option),
        "Cpus_allowed_list");
}

static void test_this_machine(void)
{
    cpu_list cpus;
    binding_read_cpus(&cpus);
    CHECK(cpus.count >= 1);
    CHECK(distinct_masks(cpus.count, "") == cpus.count);
    CHECK(distinct_masks(cpus.count, "--no-bind") == 1);
    CHECK(distinct_masks(cpus.count + 1, "") == 1);
    int last = cpus.at[cpus.count - 1].number;
    const char *text =
        shell(0, "taskset -c %d tutti run -n 1 grep Cpus_allowed_list /proc/self/status", last);
    CHECK(number_after(text, "list:") == last);
}

int main(void)
{
    test_made_up_machine();
    test_this_machine();
    return 0;
}
