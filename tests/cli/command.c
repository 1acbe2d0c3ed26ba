/* The command line itself: help, the version, and a clear message for each mistake. */
#include "cli/shell.h"
#include "common/fail.h"

static const char *const mistakes[][2] = {
    {"tutti", "Usage: tutti COMMAND"},
    {"tutti fly", "the command is \"fly\", but must be one of: run, bench,"},
    {"tutti help fly", "one of: run,"},
    {"tutti run true", "give the number of ranks"},
    {"tutti run -n 2", "give a program"},
    {"tutti run -n", "-n needs a value"},
    {"tutti run -n 0 true", "from 1 to 1024"},
    {"tutti run -n 1025 true", "from 1 to 1024"},
    {"tutti run -n 2x true", "\"2x\""},
    {"tutti run -n 99999999999999999999 true", "from 1 to 1024"},
    {"tutti run -n 2 --fast true", "unknown option \"--fast\""},
    {"tutti run -n 2 --host a,b true", "this machine only"},
    {"tutti run --nnodes=2 true", "this machine only"},
    {"tutti bench --threads 4", "give the ranks as -n 4"},
    {"tutti bench --threads=4", "--threads takes no value"},
    {"tutti bench --t 1", "several options"},
    {"tutti bench --sizes", "--sizes needs a value"},
    {"tutti bench --op fp16", "one of: sum,"},
    {"tutti bench sum", "one of: allreduce, reduce,"},
    {"tutti bench gather scatter", "unexpected \"scatter\""},
    {"tutti bench --type f33", "one of: i8,"},
    {"tutti bench --op band", "needs an integer --type"},
    {"tutti bench sendrecv --in-place", "no in-place form"},
    {"tutti bench --tensors 3", "goes with --grouped"},
    {"tutti bench --sizes 0", "from 1 byte"},
    {"tutti bench --sizes -8", "from 1 byte"},
    {"tutti bench --sizes ''", "from 1 byte"},
    {"tutti bench --sizes nan", "from 1 byte"},
    {"tutti bench --sizes 8Q", "\"8Q\""},
    {"tutti bench --sizes 1M:1K", "rising range"},
    {"tutti bench --sizes 1:1K:1", "rising range"},
    {"tutti bench --sizes 1,024", "commas separate sizes"},
    {"tutti bench --sizes 1T", "the limit is 64 GiB"},
    {"tutti bench --sizes 64G -n 1024", "this machine has"},
    {"tutti bench --time soon", "such as 0.5"},
    {"tutti bench --plot results.json", "must end in .svg"},
    {"tutti bench --plot allgather", "must end in .svg"},
    {"tutti bench barrier --plot a.svg", "nothing to plot"},
    {"tutti run -n 1 tutti bench --threads", "cannot be used under tutti run"},
    {"tutti run -n 1 tutti bench -n 3", "leave -n out"},
};

static void test_spellings(void)
{
    static const char *const two_ranks[] = {"-n2",
                                            "-n=2",
                                            "-np 2",
                                            "-np2",
                                            "--np 2",
                                            "--Ranks=2",
                                            "--ran 2",
                                            "--nproc_per_node=2",
                                            "-n 2 --keep_going -nobind --"};
    for (size_t i = 0; i < COUNT_OF(two_ranks); i++)
        CHECK(strcmp(shell(0, "tutti run %s echo --help-me", two_ranks[i]),
                     "--help-me\n--help-me\n") == 0);
    shell_expect(0, "allreduce, bf16 avg, 2 processes, host memory, in place",
                 "TUTTI_TLS=Off tutti bench -sizes 8 --dtype BFloat16 --op mean --memory CPU "
                 "--inplace --time 0");
}

static void test_programs_that_cannot_run(void)
{
    shell_expect(127, "put python3 before it", "touch train.py && tutti run -n 2 train.py");
    shell_expect(126, "put python3 before it", "tutti run -n 2 ./train.py");
    shell_expect(126, "it is a folder", "tutti run -n 2 ./");
    shell_expect(127, "to set a variable", "tutti run -n 2 TUTTI_LOG=info true");
    shell_expect(127, "leave out any quotes", "tutti run -n 2 'echo a'");
}

int main(void)
{
    char version[32];
    snprintf(version, sizeof version, "tutti %d.%d.%d\n", TUTTI_VERSION_MAJOR, TUTTI_VERSION_MINOR,
             TUTTI_VERSION_PATCH);
    shell_expect(0, version, "tutti --version");
    shell_expect(0, "bench", "tutti --help");
    shell_expect(0, "--keep-going", "tutti run --help");
    shell_expect(0, "--in-place", "tutti bench -h");
    shell_expect(1, "cannot write the output", "tutti --version >/dev/full");
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        shell_expect(EXIT_USAGE, mistakes[i][1], mistakes[i][0]);
    test_spellings();
    test_programs_that_cannot_run();
    return 0;
}
