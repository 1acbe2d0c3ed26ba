#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/fail.h"
#include "status/status.h"

#define ROW "%6s %8s  %-8s %-10s %9s %9s  "

static void print_row(const tutti_sighting *rank)
{
    char number[16];
    char pid[16];
    char peer[24] = "-";
    char waiting[24] = "-";
    char waited[24];
    snprintf(number, sizeof number, "%d", rank->rank);
    snprintf(pid, sizeof pid, "%d", rank->pid);
    if (rank->waits_for >= 0)
        snprintf(peer, sizeof peer, "rank %d", rank->waits_for);
    if (rank->waiting_nanoseconds)
        snprintf(waiting, sizeof waiting, "%.3f", (double)rank->waiting_nanoseconds / 1e9);
    snprintf(waited, sizeof waited, "%.3f", (double)rank->waited_nanoseconds / 1e9);
    printf(ROW, number, pid, rank->stopped ? "stopped" : rank->state, peer, waiting, waited);
    if (*rank->call)
        printf("%s#%" PRIu64 " %s\n", is_in_state(rank, "idle") ? "after " : "", rank->number,
               rank->call);
    else
        puts("-");
}

static void print_absent(const communicator *comm)
{
    int printed = 0;
    int from = 0;
    for (size_t i = 0; i <= comm->count; i++) {
        int to = i < comm->count ? comm->ranks[i].rank : comm->ranks->ranks;
        if (from < to)
            printf(printed++ ? ", %s %d" : "Not running on this machine: %s %d",
                   to - from > 1 ? "ranks" : "rank", from);
        if (to - from > 1)
            printf("-%d", to - 1);
        from = to + 1;
    }
    if (printed)
        putchar('\n');
}

static const char *explain(const tutti_sighting *blocker)
{
    if (!blocker)
        return "not running on this machine";
    if (blocker->stopped)
        return "stopped";
    return is_in_state(blocker, "idle") ? "in no call on this communicator" : blocker->state;
}

static void print_analysis(const communicator *comm)
{
    const tutti_sighting *any = comm->ranks;
    bool *blockers = allocate((size_t)any->ranks, sizeof *blockers);
    find_blockers(comm, blockers);
    for (int rank = 0; rank < any->ranks; rank++)
        if (blockers[rank])
            printf("Held up by rank %d, which is %s\n", rank, explain(rank_in(comm, rank)));
    free(blockers);
    if (*described_cycle(comm))
        printf("Ranks wait for each other, in a circle: %s\n", described_cycle(comm));
    else if (has_wait_cycle(comm))
        puts("The waiting ranks wait for each other");
    if (usually_last(comm) >= 0)
        printf("Usually last: rank %d, in %d of %d delayed calls\n", usually_last(comm),
               any->times_last, any->delayed_calls);
    else
        puts("Usually last: nobody");
    while (any < comm->ranks + comm->count && !*any->error)
        any++;
    if (any < comm->ranks + comm->count)
        printf("Failed: %s\n", any->error);
}

void print_table(const communicator *comm)
{
    const tutti_sighting *first = comm->ranks;
    printf("%s: communicator %08" PRIx64, first->program, first->communicator >> 32);
    if (*name_of(comm))
        printf(" \"%s\"", name_of(comm));
    printf(" of %d rank%s", first->ranks, first->ranks == 1 ? "" : "s");
    if (first->parent)
        printf(", made from %08" PRIx64, first->parent >> 32);
    printf("\n" ROW "call\n", "rank", "pid", "state", "waits for", "since (s)", "total (s)");
    for (size_t i = 0; i < comm->count; i++)
        print_row(&comm->ranks[i]);
    print_absent(comm);
    print_analysis(comm);
}
