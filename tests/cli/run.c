/* What `tutti run` gives its ranks, and what it makes of how they end. */
#include "cli/shell.h"
#include "support/ranks.h"

static void test_environment(void)
{
    shell_expect(0, "0/3\n1/3\n2/3\n",
                 "tutti run -n 3 sh -c 'echo $TUTTI_RANK/$TUTTI_SIZE' | sort");
    shell_expect(0, "2\n",
                 "for job in a b; do tutti run -np 3 printenv TUTTI_ID; done | uniq |"
                 "grep -cE '^[0-9a-f]{256}$'");
    shell_expect(0, "lo\n", "TUTTI_IFACE=other tutti run -n 1 printenv TUTTI_IFACE");
    shell_expect(0, "[a b][-n][$x][]", "tutti run -n 1 printf '[%s]' 'a b' -n '$x' ''");
    shell_expect(0, "1024\n", "tutti run -n 1024 printenv TUTTI_RANK | sort -u | wc -l");
    shell(0, "[ \"$(tutti run -n 1 ls /proc/self/fd)\" = \"$(ls /proc/self/fd)\" ]");
    shell(0, "s='grep SigBlk /proc/self/status'; [ \"$(tutti run -n 1 $s)\" = \"$($s)\" ]");
}

static void test_torchrun_variables(void)
{
    shell_expect(0, "0 0 2 2 127.0.0.1\n1 1 2 2 127.0.0.1\n",
                 "CUDA_VISIBLE_DEVICES= RANK=7 MASTER_ADDR=stale tutti run -n 2 sh -c "
                 "'echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR' | sort");
    /* A job within a job: the ranks of each agree on a port, and the two jobs differ. */
    shell_expect(0, "[2 2]",
                 "echo [$(tutti run -n 1 sh -c 'echo $MASTER_PORT; echo $MASTER_PORT;"
                 "tutti run -n 2 printenv MASTER_PORT' | uniq -c | awk '$2 > 0 {print $1}')]");
}

static void test_defaults_of_torchrun(void)
{
    shell_expect(0, "default 0 1\n",
                 "env -u OMP_NUM_THREADS tutti run -n 2 "
                 "--gloo --no-bind sh -c 'echo $ROLE_NAME $TORCHELASTIC_MAX_RESTARTS "
                 "$OMP_NUM_THREADS' | uniq");
    shell_expect(0, "5\n",
                 "OMP_NUM_THREADS=5 tutti run -n 2 --gloo --no-bind printenv OMP_NUM_THREADS");
    shell(1, "env -u OMP_NUM_THREADS tutti run -n 1 --gloo printenv OMP_NUM_THREADS");
    shell(1, "env -u OMP_NUM_THREADS tutti run -n 2 --no-bind printenv OMP_NUM_THREADS");
}

static void test_gloo_is_asked_for(void)
{
    shell_expect(0, "tutti mine\n",
                 "PYTHONPATH=mine tutti run -n 1 --gloo sh -c "
                 "'test -f \"${PYTHONPATH#*:}/_tutti_gloo.py\" &&"
                 "echo $GLOO_DEVICE_TRANSPORT ${PYTHONPATH%%:*}'");
    /* A shell cannot preload a library that needs a sanitizer's runtime. */
    if (!UNDER_SANITIZER)
        shell_expect(0, "tutti libnccl.so.2\n",
                     "tutti run -n 1 --gloo --nccl sh -c "
                     "'echo $GLOO_DEVICE_TRANSPORT ${LD_PRELOAD##*/}'");
}

static void test_ranks_share_the_gpus(void)
{
    /* The simulated driver has three. */
    shell_expect(0, "0:0\n1:1\n2:2\n3:0\n4:1\n",
                 "mkdir driver && cp $BUILD/tests/gpu/simulated/libcuda.so.1 driver &&"
                 "LD_LIBRARY_PATH=driver tutti run -n 5 sh -c 'echo $RANK:$LOCAL_RANK' | sort");
    shell_expect(0, "0\n1\n2\n3\n",
                 "LD_LIBRARY_PATH=driver tutti run -n 4 --gloo printenv LOCAL_RANK | sort");
}

static void test_only_rank_0_reads_stdin(void)
{
    shell_expect(0, "0:hello\n1:\n2:\n",
                 "echo hello | tutti run -n 3 sh -c 'echo $TUTTI_RANK:$(cat)' | sort");
}

static void test_unrunnable_program_is_reported_once(void)
{
    CHECK(occurrences(shell(127, "tutti run -n 8 ./absent"), "cannot run \"./absent\"") == 1);
    shell(0, "echo '#!/absent' >my-job");
    CHECK(occurrences(shell(126, "tutti run -n 8 ./my-job"), "Permission denied") == 1);
    shell_expect(127, "interpreter", "chmod +x my-job; tutti run -n 2 ./my-job");
    shell_expect(127, "put ./ before it", "tutti run -n 2 my-job");
}

static void test_first_failure(void)
{
    shell_expect(7, "rank 2 exited with status 7",
                 "tutti run -n 4 sh -c 'exit $((TUTTI_RANK == 2 ? 7 : 0))'");
    shell_expect(137, "rank 1 was killed by signal 9",
                 "tutti run -n 3 sh -c '[ $TUTTI_RANK != 1 ] || kill -9 $$'");
    /* Rank 0 fails only after rank 1 has been reaped, and its output still appears. */
    const char *text = shell(5, "tutti run -n 2 sh -c '"
                                "if [ $TUTTI_RANK = 1 ]; then echo $$ >first; exit 5; fi;"
                                "until [ -s first ] && [ ! -e /proc/$(cat first) ]; do :; done;"
                                "echo diagnosis; exit 6'");
    CHECK_CONTAINS(text, "diagnosis");
    CHECK(occurrences(text, "exited with") == 1);
    CHECK_CONTAINS(text, "rank 1 exited");
}

static void test_survivors_get_term_and_then_kill(void)
{
    const char *text = shell(3, "tutti run -n 3 sh -c 'case $TUTTI_RANK in "
                                "0) until [ -e one ] && [ -e two ]; do sleep 0.01; done; exit 3;;"
                                "1) trap \"echo got TERM; exit\" TERM; touch one;;"
                                "2) trap \"\" TERM; touch two;;"
                                "esac; sleep 1000 & wait'");
    CHECK_CONTAINS(text, "ending the 2 ranks");
    CHECK(occurrences(text, "got TERM") == 1);
}

static void test_keep_going(void)
{
    /* The survivors outlast the time that they would otherwise be given. */
    const char *text = shell(0, "tutti run -n 3 --keep-going sh -c "
                                "'[ $TUTTI_RANK != 0 ] || kill -9 $$; sleep 3.5; echo survived'");
    CHECK(occurrences(text, "survived") == 2);
    CHECK_CONTAINS(text, "rank 0 was killed by signal 9");
    CHECK_CONTAINS(text, "finished with 2 of its 3 ranks");
    shell(137, "tutti run -n 2 --keep-going sh -c 'kill -9 $$'");
    shell(4, "tutti run -n 2 --keep-going sh -c 'exit $((TUTTI_RANK * 4))'");
    shell(137, "tutti run -n 3 --keep-going sh -c "
               "'[ $TUTTI_RANK != 0 ] || kill -9 $$; sleep 1; exit $((TUTTI_RANK - 1))'");
}

int main(void)
{
    test_environment();
    test_torchrun_variables();
    test_defaults_of_torchrun();
    test_gloo_is_asked_for();
    test_ranks_share_the_gpus();
    test_only_rank_0_reads_stdin();
    test_unrunnable_program_is_reported_once();
    test_first_failure();
    test_survivors_get_term_and_then_kill();
    test_keep_going();
    return 0;
}
