/* tutti doctor's test of the GPUs: on this machine's, or with faults on the simulator's three. */
#include <stdlib.h>

#include "cli/shell.h"

#define DOCTOR "tutti doctor --gpu-size 256K --gpu-time 0"
#define FAULT(name) "LD_PRELOAD=\"$FAULTS\" TESTS_FAULT=" name " "
#define COLLECTIVES 65

/* The expression is Python's, on the tables of the JSON in `report`. */
static void check_report(const char *expression)
{
    shell(0,
          "python3 -c 'import json; report = json.load(open(\"report\")); globals().update(report);"
          "assert %s, report'",
          expression);
}

static void all_is_checked(const char *doctor)
{
    shell(0, "%s --json >report", doctor);
    check_report("tests[-1][\"name\"] == \"gpu\" and tests[-1][\"result\"] == \"ok\"");
    check_report("len(gpu_pairs) == tests[-1][\"ranks\"] * (tests[-1][\"ranks\"] - 1) and "
                 "all(p[\"result\"] != \"wrong\" and p[\"latency_us\"] > 0 for p in gpu_pairs)");
    check_report("all(c[\"eager_us\"] > 0 and c[\"graph_us\"] > 0 for c in gpu_collectives)");
    CHECK(occurrences(shell(0, "grep graph_us report"), "\"ok\"") == COLLECTIVES);
    CHECK(!strstr(shell(0, "cat report"), "share a GPU"));
}

static void paths_are_shown(void)
{
    check_report("[(p[\"from\"], p[\"to\"]) for p in gpu_pairs if p[\"path\"] == \"peer\"] == "
                 "[(0, 1), (1, 0)]");
    shell(0, "grep note report | grep '4 of 6 pairs of GPUs go through host memory'");
}

static void faults_are_named(void)
{
    const char *text = shell(1, FAULT("flip") DOCTOR);
    CHECK_CONTAINS(text, "262144 bytes from GPU 2 to GPU 1 arrived wrong, from byte 40");
    CHECK_CONTAINS(text, "allgather of 1020 bytes of bf16 gave GPU ");
    CHECK_CONTAINS(text, "2 of 65 collectives were wrong");
    CHECK(occurrences(text, " wrong\n") == 4 && occurrences(text, " failed ") == 1);

    /* The round trip from GPU 1 is its first receive from GPU 2. */
    text = shell(1, FAULT("crash") DOCTOR);
    CHECK_CONTAINS(text, "the gpu test failed while sending from GPU 1 to GPU 2: ");
    CHECK_CONTAINS(strstr(text, "the gpu test failed"), "rank 1");
    CHECK_CONTAINS(text, " peer ");

    text = shell(1, FAULT("hang") DOCTOR " --timeout 2");
    CHECK_CONTAINS(text, "while sending from GPU 0 to GPU 1: it made no progress for 4 s");
}

static void bad_input_is_refused(void)
{
    shell_expect(2, "above the 1024 bytes", "tutti doctor --gpu-size 1K");
    shell_expect(2, "--timeout must be above 0", "tutti doctor --timeout 0");
    shell_expect(2, "half of --timeout", "tutti doctor --gpu-time 40");
    shell_expect(2, "only for the doctor's own job", "DOCTOR_GPU_RESULTS=1 tutti doctor");
    shell_expect(1, "the gpu test failed while starting", "ulimit -f 8; " DOCTOR);
}

int main(void)
{
    if (tutti_gpu_support() != TUTTI_OK)
        shell_skip(tutti_last_error());
    if (!getenv("TESTS_GPU_SIMULATED")) {
        all_is_checked("tutti doctor");
        return 0;
    }
    all_is_checked(DOCTOR);
    paths_are_shown();
    bad_input_is_refused();
    /* A sanitizer must be the first library to be loaded. */
    if (getenv("FAULTS"))
        faults_are_named();
    return 0;
}
