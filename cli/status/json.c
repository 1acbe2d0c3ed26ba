#include "common/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/fail.h"
#include "status/status.h"

static void print_text(const char *key, const char *text)
{
    printf(", \"%s\": ", key);
    if (*text)
        json_print_string(text);
    else
        fputs("null", stdout);
}

static void print_rank_number(const char *key, int rank)
{
    printf(", \"%s\": ", key);
    if (rank >= 0)
        printf("%d", rank);
    else
        fputs("null", stdout);
}

static void print_rank(const tutti_sighting *rank)
{
    printf("{\"rank\": %d, \"pid\": %d", rank->rank, rank->pid);
    print_text("program", rank->program);
    print_text("state", rank->state);
    printf(", \"stopped\": %s, \"number\": %" PRIu64, rank->stopped ? "true" : "false",
           rank->number);
    print_text("call", rank->call);
    print_rank_number("waits_for", rank->waits_for);
    printf(", \"waiting_seconds\": %.6f, \"waited_seconds\": %.6f",
           (double)rank->waiting_nanoseconds / 1e9, (double)rank->waited_nanoseconds / 1e9);
    print_text("error", rank->error);
    putchar('}');
}

void print_json(const communicator *comm)
{
    const tutti_sighting *first = comm->ranks;
    char parent[16] = "";
    if (first->parent)
        snprintf(parent, sizeof parent, "%08" PRIx64, first->parent >> 32);
    printf("  {\"id\": \"%08" PRIx64 "\"", first->communicator >> 32);
    print_text("name", name_of(comm));
    print_text("parent", parent);
    printf(", \"size\": %d, \"held_up_by\": [", first->ranks);
    bool *blockers = allocate((size_t)first->ranks, sizeof *blockers);
    int left = find_blockers(comm, blockers);
    for (int rank = 0; rank < first->ranks; rank++)
        if (blockers[rank])
            printf("%d%s", rank, --left ? ", " : "");
    free(blockers);
    const char *circle = described_cycle(comm);
    printf("], \"circular_wait\": %s", *circle || has_wait_cycle(comm) ? "true" : "false");
    print_text("circle", circle);
    print_rank_number("usually_last", usually_last(comm));
    printf(", \"times_last\": %d, \"delayed_calls\": %d, \"ranks\": [", first->times_last,
           first->delayed_calls);
    for (size_t i = 0; i < comm->count; i++) {
        printf("%s\n    ", i ? "," : "");
        print_rank(&comm->ranks[i]);
    }
    fputs("\n  ]}", stdout);
}
