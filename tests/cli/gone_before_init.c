/* Under `tutti run`, no init waits for a rank that has already ended. One that did would time
 * out. */
#include <stdlib.h>

#include "cli/shell.h"

#define EXITED "PEER_LOST 1: rank 1 was lost: its process exited with status 0 before it had joined"
#define KILLED "PEER_LOST 1: rank 1 was lost: its process was killed by signal 9 before it had"

static void expect(int status, const char *arguments, int times, const char *part)
{
    const char *text = shell(status, "rm -f a b id; tutti run --no-bind %s", arguments);
    if (occurrences(text, part) != times)
        FAIL("tutti run %s should say \"%s\" %d times, but said:\n%s", arguments, part, times,
             text);
}

static void test_lost_ranks(void)
{
    expect(0, "-n 2 init_steps 1@exit init", 1, EXITED);
    expect(0, "-n 3 init_steps 1@sleep 1@exit init", 2, EXITED);
    expect(0, "-n 3 --keep-going init_steps 1@sleep 1@kill init", 2, KILLED);
    expect(0, "-n 3 init_steps init 1@exit init init", 4, EXITED);
    /* The last rank starts its init after another has seen the loss. */
    expect(0, "-n 3 --keep-going init_steps 1@kill 2@await:a 2@sleep init signal:a", 2, KILLED);
    /* A rank that exits right after its init does not fail the others' inits. */
    expect(0, "-n 4 init_steps init", 4, "OK -1");
}

static void test_late_ranks(void)
{
    /* Rank 0 lives on, and then tries again. */
    const char *retry = "-n 2 init_steps 1@await:a 0@init-briefly 0@signal:a 1@init init";
    expect(0, retry, 2, "TIMEOUT 1: init has waited");
    expect(0, retry, 2, "OK -1");
    /* The next program of a script starts afresh, even while rank 0 is still in the first. */
    expect(0,
           "-n 2 sh -c 'init_steps 1@await:a 0@init-briefly 0@signal:a 1@init 0@await:b 0@sleep;"
           "init_steps 1@signal:b init'",
           2, "OK -1");
}

static void test_other_ids(void)
{
    expect(0, "-n 3 init_steps 1@exit init-with-own-id", 2, EXITED);
    /* A rank that has been in the job may be replaced, here by a process that comes late. */
    expect(0,
           "-n 2 --keep-going sh -c '[ $TUTTI_RANK = 1 ] && exec init_steps init kill;"
           "(sleep 1.5; TUTTI_RANK=1 init_steps init-with-own-id) &"
           "init_steps init init-with-own-id; wait'",
           0, "before it had joined");
}

static void test_another_jobs_file_is_left_alone(void)
{
    expect(0,
           "-n 2 sh -c '[ $TUTTI_RANK = 1 ] || exec tutti run -n 2 env TUTTI_EVENTS=$TUTTI_EVENTS "
           "init_steps 1@sleep init'",
           2, "OK -1");
}

int main(void)
{
    CHECK(setenv("TUTTI_TIMEOUT", "30", 1) == 0);
    test_lost_ranks();
    test_late_ranks();
    test_other_ids();
    test_another_jobs_file_is_left_alone();
    CHECK(setenv("TUTTI_TRANSPORT", "tcp", 1) == 0);
    test_lost_ranks();
    return 0;
}
