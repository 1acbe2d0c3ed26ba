#include "bootstrap/launch/job_events.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/system.h"

#define HEADER_BYTES (2 * sizeof(tutti_id))
#define LINE_BYTES (TT_ERROR_BYTES + 6 * TT_MAX_LOCAL_RANKS)
/* An init with its own id may be among one process's threads, and not concern the job. Such an init
 * finishes within this time, during which the file is ignored. */
#define OWN_ID_DELAY TT_SECOND

/* The path is under /proc, and may name any file if it is stale or from outside a container. */
static int open_file(void)
{
    const char *path = getenv("TUTTI_EVENTS");
    const char *id = getenv("TUTTI_ID");
    struct stat info;
    if (!path || !id || stat(path, &info) != 0 || !S_ISREG(info.st_mode) || info.st_nlink != 0)
        return -1;
    int file = tt_descriptor_set_aside(open(path, O_RDWR | O_APPEND | O_CLOEXEC));
    char header[HEADER_BYTES + 1] = "";
    if (file < 0 || (pread(file, header, HEADER_BYTES, 0) > 0 && strcmp(header, id) == 0))
        return file;
    close(file);
    return -1;
}

/* In one write, so that the ranks' lines do not mix. */
static bool append(int file, const tt_text *line)
{
    struct stat info;
    return line->length < line->capacity && fstat(file, &info) == 0 &&
           tt_file_may_reach((uint64_t)info.st_size + line->length) &&
           write(file, line->buffer, line->length) > 0;
}

static void append_event(int file, const char *word, int rank)
{
    char buffer[32];
    tt_text line = tt_text_start(buffer, sizeof buffer);
    tt_text_add(&line, "%s %d\n", word, rank);
    append(file, &line);
}

void tt_job_events_report_admission(const tt_settings *settings)
{
    int file = open_file();
    if (file < 0)
        return;
    append_event(file, "admitted", (int)settings->rank);
    close(file);
}

static void announce_first_init(int file, int rank)
{
    /* Relaxed: the flag guards no data. */
    static atomic_flag announced = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set_explicit(&announced, memory_order_relaxed))
        append_event(file, "began", rank);
}

tt_job_events tt_job_events_open(const tt_bootstrap_args *args, const tt_settings *settings)
{
    tt_job_events events = {.file = args ? open_file() : -1, .args = args};
    if (events.file < 0)
        return events;
    announce_first_init(events.file, (int)settings->rank);
    if (args->rank != settings->rank || args->size != settings->size)
        tt_job_events_close(&events, NULL);
    events.ignored_until = args->from_tutti_run ? 0 : tt_now() + OWN_ID_DELAY;
    return events;
}

/* Differs for each tutti_init of a process, and is the same on all ranks. */
static int64_t init_name(const tt_job_events *events)
{
    return (int64_t)(events->args->handle.id.low & INT64_MAX);
}

void tt_job_events_close(tt_job_events *events, const tt_fault *failure)
{
    if (events->file < 0)
        return;
    if (failure && events->args->from_tutti_run) {
        char buffer[LINE_BYTES];
        tt_text line = tt_text_start(buffer, sizeof buffer);
        tt_text_add(&line, "failed %d %d %" PRId64 " %d", events->args->rank, (int)getpid(),
                    init_name(events), (int)failure->status);
        TT_EACH_RANK (rank, &failure->culprits)
            tt_text_add(&line, " %d", rank);
        tt_text_add(&line, " :%.*s\n", (int)strcspn(failure->message, "\n"), failure->message);
        append(events->file, &line);
    }
    close(events->file);
    events->file = -1;
}

static bool skip_word(const char **at, const char *word)
{
    bool found = strncmp(*at, word, strlen(word)) == 0;
    *at += found ? strlen(word) : 0;
    return found;
}

/* -1 if there is none. */
static int64_t take_number(const char **at)
{
    if ((*at)[0] != ' ' || (*at)[1] < '0' || (*at)[1] > '9')
        return -1;
    char *end;
    int64_t number = strtoll(*at, &end, 10);
    *at = end;
    return number;
}

/* The line after the one that `at` is in; NULL unless it has been written to its end. */
static const char *next_line(const char *at)
{
    at = strchr(at, '\n');
    return at && strchr(at + 1, '\n') ? at + 1 : NULL;
}

static bool has_begun(const char *text, int rank)
{
    char line[32];
    snprintf(line, sizeof line, "\nbegan %d\n", rank);
    return strstr(text, line) != NULL;
}

/* An init with its own id may leave out a rank that has been in an earlier one, or replace it. */
static bool find_lost_rank(const tt_job_events *events, const char *text, tt_fault *fault)
{
    const tt_bootstrap_args *args = events->args;
    for (const char *at = text; (at = next_line(at));) {
        bool killed = skip_word(&at, "killed");
        int64_t rank = killed || skip_word(&at, "exited") ? take_number(&at) : -1;
        if (rank < 0 || rank >= args->size || rank == args->rank ||
            (!args->from_tutti_run && has_begun(text, (int)rank)))
            continue;
        tt_error_set("rank %d was lost: its process %s %d before it had joined", (int)rank,
                     killed ? "was killed by signal" : "exited with status", (int)take_number(&at));
        *fault = tt_fault_from_error(TUTTI_ERR_PEER_LOST, (int)rank);
        return true;
    }
    return false;
}

static bool read_failure(const char *at, int size, tt_fault *fault)
{
    int64_t status = take_number(&at);
    tt_rank_set culprits = {{0}};
    for (int64_t rank; (rank = take_number(&at)) >= 0 && rank < size;)
        tt_rank_set_add(&culprits, (int)rank);
    if (status <= TUTTI_IN_PROGRESS || status > TUTTI_ERR_UNSUPPORTED || !skip_word(&at, " :"))
        return false;
    *fault = (tt_fault){(tutti_status)status, culprits};
    snprintf(fault->message, sizeof fault->message, "%.*s", (int)strcspn(at, "\n"), at);
    return true;
}

/* A rank may be a script that runs several programs, whose inits have the same names. So a failure
 * counts only if this rank did not record it too, and if the rank that did cannot be about to retry
 * in a new process. */
static bool find_failure(const tt_job_events *events, const char *text, bool rank_is_lost,
                         tt_fault *fault)
{
    const char *first = NULL;
    for (const char *at = text; (at = next_line(at));) {
        if (!skip_word(&at, "failed"))
            continue;
        int64_t rank = take_number(&at);
        int64_t pid = take_number(&at);
        if (take_number(&at) != init_name(events))
            continue;
        if (rank == events->args->rank)
            return false;
        if (!first && (rank_is_lost || kill((pid_t)pid, 0) == 0))
            first = at;
    }
    return first && read_failure(first, events->args->size, fault);
}

bool tt_job_events_find_fault(tt_job_events *events, tt_fault *fault)
{
    struct stat info;
    if (events->file < 0 || tt_now() < events->ignored_until || fstat(events->file, &info) != 0 ||
        info.st_size == events->bytes_seen)
        return false;
    char *text = calloc((size_t)info.st_size + 1, 1);
    bool found = false;
    if (text && pread(events->file, text, (size_t)info.st_size, 0) == info.st_size) {
        bool lost = find_lost_rank(events, text, fault);
        /* A rank often exits because this init has failed, which is then the better report. */
        found = find_failure(events, text, lost, fault) || lost;
        events->bytes_seen = found ? 0 : info.st_size;
    }
    free(text);
    return found;
}
