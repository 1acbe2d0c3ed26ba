/* `tutti bench` on host memory. It checks its own results, so a row of "ok" is the assertion. */
#include <math.h>

#include "cli/shell.h"
#include "common/operation.h"
#include "common/pattern.h"

#define BENCH "tutti bench --time 0 "

static void test_every_operation(void)
{
    for (int i = 0; operation_name(i); i++) {
        const char *name = operation_name(i);
        origin from = operation_parse(name)->origin;
        int rows = from == NO_DATA ? 1 : 2;
        CHECK(occurrences(shell(0, BENCH "%s -n 3 --sizes 1,100K", name), " ok\n") == rows);
        const char *in_place = from == FROM_PREVIOUS ? "" : "--in-place";
        CHECK(occurrences(shell(0, BENCH "%s -n 3 --sizes 1,100K --threads %s", name, in_place),
                          " ok\n") == rows);
    }
}

static void test_every_type_and_operator(void)
{
    for (tutti_dtype type = 0; tutti_dtype_name(type); type++)
        for (tutti_op op = 0; op <= (is_integer_type(type) ? TUTTI_WRAPPING_AVG : TUTTI_AVG); op++)
            CHECK_CONTAINS(shell(0, BENCH "-n 5 --threads --sizes 16K --type %s --op %s",
                                 tutti_dtype_name(type), tutti_op_name(op)),
                           " ok\n");
}

static void test_modes(void)
{
    shell_expect(0, "allreduce, f32 sum, 2 processes, host memory\n", BENCH "--sizes 8");
    shell_expect(0, "3 processes", "tutti run -n 3 " BENCH "--sizes 8");
    shell_expect(0, "1 process,", BENCH "-n 1 --sizes 8");
    shell_expect(0, "tutti_alloc", BENCH "--alloc --sizes 1M");
    shell_expect(0, "200 tensors in a group", BENCH "--grouped");
    shell_expect(0, "reduce_scatter, bf16 max",
                 BENCH "--type BF16 Reduce-Scatter --op=Max --sizes 8");
    shell_expect(0, "host memory, TUTTI_ALGO=two-shot\n", "TUTTI_ALGO=two-shot " BENCH "--sizes 8");
    CHECK(!*shell(0, "{ tutti bench --sizes 8:1K --time 20ms || echo failed >&2; } | true"));
    shell_expect(0, " ok\n", "TUTTI_ALGO=halving-doubling " BENCH "-n 5 --sizes 8");
    shell_expect(0, " ok\n", "TUTTI_ALGO=bruck " BENCH "alltoall -n 3 --sizes 12");
    shell_expect(1, "TUTTI_ALGO", "TUTTI_ALGO=best " BENCH "--sizes 8");
    if (tutti_gpu_support() == TUTTI_OK)
        return;
    shell_expect(1, "cannot use GPU memory", BENCH "--memory gpu");
    shell_expect(0, "host memory", BENCH "--memory auto --sizes 8");
}

static void test_json(void)
{
    shell(0, "tutti bench -n 4 --sizes 4K,8K --grouped --tensors 3 --time 20ms --json >out.json");
    const char *text = shell(0, "python3 -m json.tool out.json");
    CHECK(occurrences(text, "\"correct\": true") == 2);
    CHECK(number_after(text, "\"bytes\":") == 4096 && number_after(text, "\"speedup\":") > 0);
    double algorithm = number_after(text, "\"algbw_gbps\":");
    CHECK(fabs(algorithm * number_after(text, "\"time_us\":") * 1000 - 3 * 4096) < 1);
    CHECK(fabs(number_after(text, "\"busbw_gbps\":") / algorithm - 1.5) < 1e-4);
}

/* `script` gives the command a terminal. */
static void test_progress(void)
{
    CHECK(!strchr(shell(0, BENCH "--sizes 8,4K"), '\r'));
    const char *text = shell(0, "script -qec '" BENCH "--sizes 8,4K >table' /dev/null </dev/null");
    CHECK_CONTAINS(text, "[................] 1/2 8 B");
    CHECK_CONTAINS(text, "[########........] 2/2 4 KiB");
    CHECK_CONTAINS(strstr(text, "2/2"), "\r                    ");
    text = shell(0, "cat table");
    CHECK(occurrences(text, " ok\n") == 2 && !strchr(text, '\r'));
}

/* As torchrun starts it, and as a shell from srun --pty does. */
static void test_launchers(void)
{
    const char *text = shell(0, "export WORLD_SIZE=3 MASTER_ADDR=localhost MASTER_PORT=1 "
                                "TORCHELASTIC_RUN_ID=$PWD; for rank in 0 1 2; do "
                                "RANK=$rank " BENCH "--sizes 8 & done; wait");
    CHECK(occurrences(text, "3 processes") == 1 && occurrences(text, " ok\n") == 1);
    shell_expect(0, "4 processes",
                 "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 "
                 "SLURM_STEP_NODELIST=localhost " BENCH "-np 4 --sizes 8");
}

int main(void)
{
    test_every_operation();
    test_every_type_and_operator();
    test_modes();
    test_json();
    test_progress();
    test_launchers();
    return 0;
}
