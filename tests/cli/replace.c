/* `tutti run --replace`. */
#include "cli/shell.h"

static void test_ranks_are_replaced(void)
{
    const char *text = shell(0, "tutti run -n 3 --replace 4 failing_rank 4 3 0");
    CHECK(occurrences(text, "was killed by signal 9") == 4);
    CHECK_CONTAINS(text, "starting replacement 4 of at most 4, for rank 0");
    CHECK_CONTAINS(text, "rank 2 was started as 0");
    CHECK(!strstr(text, "finished with"));
    shell_expect(0, "rank 0 exited with status 7", "tutti run -n 2 --replace 1 failing_rank 1 2 7");
    shell(0,
          "TUTTI_TRANSPORT=tcp TUTTI_SECRET=shared tutti run -n 3 --replace 9 failing_rank 2 3 0");
}

static void test_the_limit(void)
{
    const char *text = shell(0, "tutti run -n 3 --replace 1 failing_rank 2 2 0");
    CHECK_CONTAINS(text, "not replacing rank 1: the limit of 1 has been reached");
    CHECK_CONTAINS(text, "finished with 2 of its 3 ranks");
    shell(7, "tutti run -n 3 --replace 1 failing_rank 2 2 7");
    shell_expect(2, "--replace", "tutti run -n 2 --replace many true");
}

/* Rank 0 ends once the replacement of rank 1 runs, and never admits it. */
static void test_a_replacement_that_is_never_admitted(void)
{
    static const char job[] = "rm -f started; tutti run -n 2 --replace 5 sh -c '"
                              "if [ -n \"$TUTTI_JOIN\" ]; then touch started; exec sleep 600; fi;"
                              "if [ $TUTTI_RANK = 1 ]; then %s; fi;"
                              "until [ -e started ]; do sleep 0.01; done'";
    CHECK_CONTAINS(shell(0, job, "kill -9 $$"), "finished with 1 of its 2 ranks");
    shell(3, job, "exit 3");
}

/* Rank 1 is killed, rank 2 fails for good, and only then is rank 1's replacement admitted. */
static void test_the_status_is_of_a_failure_that_still_counts(void)
{
    shell(5,
          "rm -f step*; tutti run -n 3 --replace 1 sh -c '"
          "after() { until [ -e $1 ]; do sleep 0.01; done; };"
          "case $TUTTI_RANK$TUTTI_JOIN in 0) after step2;; 1) kill -9 $$;; 2) after step1; exit 5;;"
          "*) touch step1; until grep -q \"^exited 2\" $TUTTI_EVENTS; do sleep 0.01; done;"
          "echo admitted 1 >>$TUTTI_EVENTS; touch step2;; esac'");
}

static void test_a_program_that_always_fails(void)
{
    shell(3, "tutti run -n 3 --replace 20 sh -c 'exit 3'");
    CHECK(!strstr(shell(3, "tutti run -n 1 --replace 20 sh -c 'exit 3'"), "replacement"));
    shell(1, "TUTTI_JOIN=1 tutti run -n 1 printenv TUTTI_JOIN");
}

/* So that Ctrl-C and Ctrl-Z reach it. */
static void test_a_replacement_is_in_the_process_group(void)
{
    shell_expect(0, "[1]",
                 "rm -f groups; tutti run -n 2 --replace 1 sh -c '"
                 "if [ $TUTTI_RANK = 1 ] && [ -z \"$TUTTI_JOIN\" ]; then kill -9 $$; fi;"
                 "cut -d \" \" -f 5 /proc/$$/stat >>groups;"
                 "until [ $(wc -l <groups) = 2 ]; do sleep 0.01; done';"
                 "echo [$(uniq groups | wc -l)]");
}

int main(void)
{
    test_ranks_are_replaced();
    test_the_limit();
    test_a_replacement_that_is_never_admitted();
    test_the_status_is_of_a_failure_that_still_counts();
    test_a_program_that_always_fails();
    test_a_replacement_is_in_the_process_group();
    return 0;
}
