#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "common/fail.h"
#include "common/parse.h"
#include "status/status.h"

const char status_usage[] =
    "Usage: tutti status [OPTION...]\n"
    "Shows your running jobs on this machine, hung and stopped ones too: the call that each rank\n"
    "is in, whom it waits for, and which rank is usually last. It only reads, and disturbs no "
    "job.\n"
    "\n"
    "  --json      print JSON, not tables\n"
    "  -h, --help  show this text\n";

typedef struct {
    tutti_sighting *ranks;
    size_t count;
    size_t capacity;
    bool json;
    int printed;
} listing;

static const char *copy_of(const char *text)
{
    size_t bytes = strlen(text) + 1;
    return memcpy(allocate(bytes, 1), text, bytes);
}

static void print_communicator(listing *list)
{
    if (list->count == 0)
        return;
    if (list->printed++)
        fputs(list->json ? "," : "\n", stdout);
    if (list->json)
        putchar('\n');
    (list->json ? print_json : print_table)(&(communicator){list->ranks, list->count});
    for (const tutti_sighting *rank = list->ranks; list->count > 0; list->count--, rank++) {
        free((void *)rank->program);
        free((void *)rank->state);
        free((void *)rank->error);
        free((void *)rank->call);
        free((void *)rank->circle);
    }
}

static void add_rank(void *context, const tutti_sighting *sighting)
{
    listing *list = context;
    if (list->count > 0 && (list->ranks->communicator != sighting->communicator ||
                            list->ranks->ranks != sighting->ranks))
        print_communicator(list);
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 1;
        list->ranks = reallocarray(list->ranks, list->capacity, sizeof *list->ranks);
        if (!list->ranks)
            FAIL_RUN("out of memory");
    }
    tutti_sighting *kept = &list->ranks[list->count++];
    *kept = *sighting;
    kept->program = copy_of(sighting->program);
    kept->state = copy_of(sighting->state);
    kept->error = copy_of(sighting->error);
    kept->call = copy_of(sighting->call);
    kept->circle = copy_of(sighting->circle);
}

int status_command(int argc, char **argv)
{
    listing list = {.json = parse_json_option(argc, argv, status_usage)};
    if (list.json)
        fputs("{\"communicators\": [", stdout);
    require_ok(tutti_survey(add_rank, &list));
    print_communicator(&list);
    if (list.json)
        puts(list.printed ? "\n]}" : "]}");
    else if (!list.printed)
        puts("You have no Tutti job running on this machine.");
    free(list.ranks);
    return 0;
}
