#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "common/fail.h"
#include "common/parse.h"
#include "status/status.h"

const char status_usage[] =
    "Usage: tutti status [OPTION...] [PID]\n"
    "Shows your running jobs on this machine, hung and stopped ones too: the call that each rank\n"
    "is in, whom it waits for, and which rank is usually last. It only reads, and disturbs no "
    "job.\n"
    "\n"
    "  --pid PID    only the job that this process is a rank of, or has launched; the same as PID\n"
    "  --name NAME  only jobs that have a communicator of this name\n"
    "  --json       print JSON, not tables\n"
    "  -h, --help   show this text\n";

typedef struct {
    job_filter filter;
    bool json;
} status_options;

typedef struct {
    tutti_sighting *ranks;
    size_t count;
    size_t capacity;
} listing;

static void take_pid(job_filter *filter, const char *text)
{
    if (filter->pid)
        FAIL_USAGE("unexpected \"%s\"; this command takes one pid", text);
    if (text[strspn(text, " \t+-0123456789")])
        FAIL_USAGE("\"%s\" is not a pid; for a communicator's name, use --name", text);
    filter->pid = parse_integer("the pid", text, 1, INT_MAX);
}

static status_options parse_options(int argc, char **argv)
{
    static const struct option known[] = {{"pid", required_argument, NULL, 'p'},
                                          {"name", required_argument, NULL, 'n'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    status_options options = {{0}};
    while (optind < argc) {
        int option = next_option(argc, argv, "hp:", known);
        if (option == 'h') {
            fputs(status_usage, stdout);
            exit_now(0);
        }
        if (option == 'n' && (!*optarg || options.filter.name))
            FAIL_USAGE("--name takes one name, which cannot be empty");
        if (option == 'n')
            options.filter.name = optarg;
        else if (option == 'j')
            options.json = true;
        else if (option == 'p')
            take_pid(&options.filter, optarg);
        else if (optind < argc)
            take_pid(&options.filter, argv[optind++]);
    }
    return options;
}

static const char *copy_of(const char *text)
{
    size_t bytes = strlen(text) + 1;
    return memcpy(allocate(bytes, 1), text, bytes);
}

static void add_rank(void *context, const tutti_sighting *sighting)
{
    listing *list = context;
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
    kept->name = copy_of(sighting->name);
}

static void free_rank(const tutti_sighting *rank)
{
    free((void *)rank->program);
    free((void *)rank->state);
    free((void *)rank->error);
    free((void *)rank->call);
    free((void *)rank->circle);
    free((void *)rank->name);
}

/* Moves the ranks that match to the front, in their order, and returns how many they are. */
static size_t narrow(const listing *list, job_filter filter)
{
    if (list->count == 0)
        return 0;
    bool *selected = allocate(list->count, sizeof *selected);
    select_jobs(list->ranks, list->count, filter, selected);
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (!selected[i])
            continue;
        tutti_sighting rank = list->ranks[i];
        list->ranks[i] = list->ranks[kept];
        list->ranks[kept++] = rank;
    }
    free(selected);
    return kept;
}

static void print_communicators(const tutti_sighting *ranks, size_t count, bool json)
{
    if (json)
        fputs("{\"communicators\": [", stdout);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && same_communicator(&ranks[first], &ranks[end]))
            end++;
        if (first > 0)
            fputs(json ? "," : "\n", stdout);
        if (json)
            putchar('\n');
        (json ? print_json : print_table)(&(communicator){ranks + first, end - first});
    }
    if (json)
        puts(count ? "\n]}" : "]}");
}

static void report_no_match(job_filter filter)
{
    char process[64] = "";
    if (filter.pid)
        snprintf(process, sizeof process, " process %d as a rank or a launcher%s", filter.pid,
                 filter.name ? ", and" : "");
    report("none of your jobs on this machine has%s%s%s%s; `tutti status` alone lists them all",
           process, filter.name ? " a communicator named \"" : "", filter.name ? filter.name : "",
           filter.name ? "\"" : "");
}

int status_command(int argc, char **argv)
{
    status_options options = parse_options(argc, argv);
    bool narrowed = options.filter.pid || options.filter.name;
    listing list = {0};
    require_ok(tutti_survey(add_rank, &list));
    size_t shown = narrowed ? narrow(&list, options.filter) : list.count;
    print_communicators(list.ranks, shown, options.json);
    if (shown == 0 && narrowed)
        report_no_match(options.filter);
    else if (shown == 0 && !options.json)
        puts("You have no Tutti job running on this machine.");
    for (size_t i = 0; i < list.count; i++)
        free_rank(&list.ranks[i]);
    free(list.ranks);
    return narrowed && shown == 0;
}
