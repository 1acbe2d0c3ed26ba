/* Usage: chaos FAULTS [SEED [JOBS_AT_ONCE]]
 * Runs jobs with random faults. The first hang, wrong result, wrong name, false alarm or leftover
 * ends the run, and prints the job's seed as its "argument": given as SEED, that job comes first.
 * The seed also places a job's ranks on machines, unless TEST_MACHINES or TUTTI_TRANSPORT does.
 * With TUTTI_LOG set, each trial is described as it begins. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "health/chaos.h"
#include "support/isolation.h"
#include "support/resources.h"

/* Each job's processes get their own copy of the schedule, and share the totals. */
static schedule current;
static chaos_totals *totals;

static void chaos_job(const rank_context *self)
{
    ranks_barrier(self);
    if (self->rank == current.processes)
        chaos_inject(self, &current, totals);
    else
        chaos_run_rank(self, &current, totals);
}

/* Jobs mostly sleep, so many can run at once. But if many are busy together, their ranks miss the
 * short timeouts, so a job's start waits a while for free cores. */
static void await_free_cores(void)
{
    enum { TRIES = 50, PAUSE_MS = 20, RUNNABLE_PER_CORE = 3 };
    for (int tries = 0; tries < TRIES; tries++) {
        sleep_ms(PAUSE_MS);
        char text[128] = "";
        FILE *file = fopen("/proc/loadavg", "r");
        CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
        /* As in "0.42 0.30 0.25 3/210 4100", where 3 threads are runnable. */
        *strchrnul(text, '/') = '\0';
        if (strtol(strrchr(text, ' '), NULL, 10) <=
            RUNNABLE_PER_CORE * sysconf(_SC_NPROCESSORS_ONLN))
            return;
    }
}

static long parse_number(const char *text, long least, long most)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        FAIL("\"%s\" is not a whole number from %ld to %ld", text, least, most);
    return number;
}

static int compare_seconds(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_samples(const char *what, samples sets[SAMPLE_SETS])
{
    for (sample_set set = 0; set < SAMPLE_SETS; set++) {
        size_t count = (size_t)(sets[set].count < MAX_SAMPLES ? sets[set].count : MAX_SAMPLES);
        double *seconds = sets[set].seconds;
        qsort(seconds, count, sizeof *seconds, compare_seconds);
        if (count > 0)
            printf("%s, %s%d ranks: median %.3f s, worst %.3f s, of %zu\n", what,
                   set == OF_ANY_SIZE ? "up to " : "", MAX_RANKS, seconds[count / 2],
                   seconds[count - 1], count);
    }
}

static void print_totals(void)
{
    printf("%-28s %6s %16s %13s\n", "fault", "count", "worst detection", "worst shrink");
    for (fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
        printf("%-28s %6ld", traits_of[kind].name, totals->faults[kind]);
        if (traits_of[kind].status != TUTTI_OK && !traits_of[kind].admits &&
            totals->faults[kind] > 0)
            printf(" %14.3f s %11.3f s", totals->worst_detection[kind], totals->worst_shrink[kind]);
        else if (traits_of[kind].shrinks_anyway && totals->faults[kind] > 0)
            printf(" %16s %11.3f s", "harmless", totals->worst_shrink[kind]);
        putchar('\n');
    }
    static const char *const placements[PLACEMENTS] = {"placed by the environment",
                                                       "on one machine", "on emulated machines",
                                                       "in network namespaces"};
    for (placement where = 0; where < PLACEMENTS; where++)
        if (totals->placed[where] > 0)
            printf("%ld faults %s\n", totals->placed[where], placements[where]);
    printf("worst of %ld shrinks from %d ranks: %.3f s\n", totals->large_shrinks, MAX_RANKS,
           totals->worst_large_shrink);
    print_samples("from a kill to the survivors' first completed call", totals->recoveries);
    print_samples("from an ask to a newcomer's admission", totals->admissions);
    printf("%ld newcomers gave up after slow admissions, and began again\n", totals->restarts);
    printf("reset %ld connections, during %ld of the faults\n", totals->resets,
           totals->faults_with_resets);
    printf("checked %ld results, %ld of them sums over terms, and %ld reports\n", totals->results,
           totals->sums_over_terms, totals->reports);
}

static void check_nothing_is_left(bool isolated)
{
    CHECK(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
    if (isolated)
        CHECK(placement_count_sockets() == 0 && count_entries("/dev/shm") == 0);
    printf("no hang, wrong result, wrong name or false alarm; no process, thread, mapping or "
           "descriptor left%s\n",
           isolated ? ", nor socket or file"
                    : " (sockets and files were not checked: that needs namespaces)");
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 4)
        FAIL("usage: chaos FAULTS [SEED [JOBS_AT_ONCE]]");
    long faults = parse_number(argv[1], 1, 100000000);
    long seed = argc > 2 ? parse_number(argv[2], 0, 1000000000) : 1;
    if (argc > 3)
        jobs_set_limit((int)parse_number(argv[3], 1, MAX_JOBS_AT_ONCE));
    totals = mmap(NULL, sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(totals != MAP_FAILED);
    /* A process that outlives its job becomes a child of this one. */
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    bool isolated = isolate();
    placement best = placement_prepare(isolated);

    for (long left = faults; left > 0; left -= current.trial_count, seed++) {
        current = schedule_draw((uint64_t)seed, left < MAX_TRIALS ? (int)left : MAX_TRIALS, best);
        await_free_cores();
        placement_begin_job(&current);
        START_JOB(chaos_job, current.processes + 1, .no_comm = true, .argument = seed,
                  .killed = current.killed);
    }
    jobs_wait();
    print_totals();
    check_nothing_is_left(isolated);
    return 0;
}
