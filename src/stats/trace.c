#include "stats/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/text.h"
#include "stats/printable.h"

#define LABEL_BYTES (64 + TUTTI_MAX_NAME)
/* Each byte may need an escape. */
#define LABEL_PIECE_BYTES (128 + 2 * LABEL_BYTES)

/* Viewers need a thread's events disjoint or nested, so a group's calls take several rows. */
typedef struct {
    int tid;
    int64_t free_at;
    int64_t label_offset; /* in the file */
    size_t label_bytes;   /* of room there */
} row;

struct tt_trace {
    tt_trace_file *file;
    const tt_stats *stats;
    int pid;

    pthread_mutex_t lock; /* all below */
    tt_name name;
    tt_buffer rows;
    size_t row_count;
    int64_t unfinished_offset; /* -1 until it is needed */
    bool has_unfinished;
    tt_signature unfinished;
};

static size_t format_label(const tt_trace *trace, const char *what, int tid,
                           char label[LABEL_BYTES], char piece[LABEL_PIECE_BYTES])
{
    tt_text text = tt_text_start(piece, LABEL_PIECE_BYTES);
    tt_text_add(&text,
                ",{\"name\":\"%s\",\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"ts\":0,"
                "\"args\":{\"name\":\"",
                what, trace->pid, tid);
    tt_make_printable(label);
    for (const char *at = label; *at; at++)
        tt_text_add(&text, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    tt_text_add(&text, "\"}}\n");
    return text.length;
}

/* A new label replaces the old in the file, so that a row never has two. */
static void label_row(const tt_trace *trace, row *labelled)
{
    const tt_stats *stats = trace->stats;
    char label[LABEL_BYTES];
    tt_text text = tt_text_start(label, sizeof label);
    tt_text_add(&text, "rank %d of %d in %08" PRIx64, stats->rank, stats->size,
                tt_counter_read(&stats->communicator) >> 32);
    if (trace->name.text[0])
        tt_text_add(&text, " \"%s\"", trace->name.text);
    char piece[LABEL_PIECE_BYTES];
    if (labelled->label_bytes > 0) {
        memset(piece, ' ', labelled->label_bytes);
        tt_trace_file_put(trace->file, labelled->label_offset, piece, labelled->label_bytes);
    }
    size_t bytes = format_label(trace, "thread_name", labelled->tid, label, piece);
    if (bytes > labelled->label_bytes) {
        labelled->label_offset = tt_trace_file_reserve(trace->file, bytes);
        labelled->label_bytes = bytes;
    }
    tt_trace_file_put(trace->file, labelled->label_offset, piece, bytes);
}

static tutti_status add_row(tt_trace *trace)
{
    TT_TRY(tt_buffer_reserve(&trace->rows, (trace->row_count + 1) * sizeof(row), "a trace"));
    /* Relaxed: it only has to count. The pid keeps apart two jobs that share a file. */
    static _Atomic unsigned made;
    unsigned tid =
        (unsigned)getpid() * 256 + atomic_fetch_add_explicit(&made, 1, memory_order_relaxed);
    row *added = (row *)trace->rows.data + trace->row_count++;
    *added = (row){(int)(tid % INT32_MAX)};
    label_row(trace, added);
    return TUTTI_OK;
}

static row *row_from(tt_trace *trace, int64_t began)
{
    size_t i = 0;
    while (i < trace->row_count && ((row *)trace->rows.data)[i].free_at > began)
        i++;
    if (i == trace->row_count && add_row(trace) != TUTTI_OK)
        i = 0;
    return (row *)trace->rows.data + i;
}

tutti_status tt_trace_create(tt_trace_file *file, const tt_stats *stats, int pid, tt_trace **result)
{
    tt_trace *trace = malloc(sizeof *trace);
    if (!trace)
        return TT_FAIL_SYSTEM("cannot allocate a trace");
    *trace = (tt_trace){file, stats, pid, .unfinished_offset = -1};
    pthread_mutex_init(&trace->lock, NULL);
    tutti_status status = add_row(trace);
    if (status != TUTTI_OK) {
        tt_trace_destroy(trace);
        return status;
    }
    char host[65] = "";
    gethostname(host, sizeof host - 1);
    char label[LABEL_BYTES];
    snprintf(label, sizeof label, "rank %d (%.40s, process %d on %s)", pid,
             program_invocation_short_name, (int)getpid(), host);
    char piece[LABEL_PIECE_BYTES];
    size_t bytes = format_label(trace, "process_name", 0, label, piece);
    tt_trace_file_put(file, tt_trace_file_reserve(file, bytes), piece, bytes);
    *result = trace;
    return TUTTI_OK;
}

void tt_trace_destroy(tt_trace *trace)
{
    pthread_mutex_destroy(&trace->lock);
    free(trace->rows.data);
    free(trace);
}

void tt_trace_set_name(tt_trace *trace, const tt_name *name)
{
    pthread_mutex_lock(&trace->lock);
    bool has_changed = strcmp(trace->name.text, name->text) != 0;
    trace->name = *name;
    for (size_t i = 0; has_changed && i < trace->row_count; i++)
        label_row(trace, (row *)trace->rows.data + i);
    pthread_mutex_unlock(&trace->lock);
}

/* Not through a double, whose decimal point depends on the program's locale. */
#define MICROSECONDS "%" PRId64 ".%03" PRId64
#define IN_MICROSECONDS(nanoseconds) (int64_t)(nanoseconds) / 1000, (int64_t)(nanoseconds) % 1000

static void add_arguments(tt_text *text, const tt_event *event, int ranks)
{
    const tt_work *work = &event->work;
    const tt_signature *call = &work->calls->signature;
    char described[TT_SIGNATURE_TEXT_BYTES];
    tt_text_add(text, "\"call\":\"%s\",\"number\":%" PRIu64 ",\"bytes\":%" PRIu64,
                tt_signature_describe(call, described), call->number,
                tt_call_bytes(work->calls, ranks));
    if (work->algorithm != TT_ALGO_AUTO && tt_kind_is_collective(call->kind))
        tt_text_add(text, ",\"algorithm\":\"%s\"", tt_algorithm_name(work->algorithm));
    if (work->count > 1)
        tt_text_add(text, ",\"together\":%zu", work->count);
    if (event->peer >= 0)
        tt_text_add(text, ",\"waited_us\":" MICROSECONDS ",\"waited_for\":%d",
                    IN_MICROSECONDS(event->waited), event->peer);
    if (work->failed)
        tt_text_add(text, ",\"failed\":true");
}

/* Formats the event's first call, which always fits. */
static size_t format_event(const tt_trace *trace, const tt_event *event, int tid, const char *more,
                           char piece[TT_TRACE_PIECE_BYTES])
{
    const tt_call *call = event->work.calls;
    const tt_signature *signature = &call->signature;
    const char *category = call->stream == TUTTI_HOST ? "host" : "gpu";
    int64_t began = TT_MAX(event->began + tt_trace_file_clock(trace->file), 0);
    tt_text text = tt_text_start(piece, TT_TRACE_PIECE_BYTES);
    tt_text_add(&text,
                ",{\"name\":\"%s\",\"cat\":\"%s\",\"ph\":\"X\",\"pid\":%d,\"tid\":%d,"
                "\"ts\":" MICROSECONDS ",\"dur\":" MICROSECONDS ",\"args\":{",
                tt_signature_name(signature), event->enqueued ? "enqueue" : category, trace->pid,
                tid, IN_MICROSECONDS(began), IN_MICROSECONDS(event->ended - event->began));
    add_arguments(&text, event, trace->stats->size);
    tt_text_add(&text, "%s}}\n", more);
    return text.length;
}

static void write_unfinished(tt_trace *trace, char piece[TT_TRACE_PIECE_BYTES], size_t bytes)
{
    memset(piece + bytes, ' ', TT_TRACE_PIECE_BYTES - bytes);
    tt_trace_file_put(trace->file, trace->unfinished_offset, piece, TT_TRACE_PIECE_BYTES);
    trace->has_unfinished = bytes > 0;
}

void tt_trace_add(tt_trace *trace, const tt_event *event)
{
    char piece[TT_TRACE_PIECE_BYTES];
    pthread_mutex_lock(&trace->lock);
    row *place = row_from(trace, event->began);
    place->free_at = event->ended;
    int64_t share = (event->ended - event->began) / (int64_t)event->work.count;
    tt_event one = *event;
    for (size_t i = 0; i < event->work.count; i++) {
        one.ended = one.began + share;
        tt_trace_file_append(trace->file, piece, format_event(trace, &one, place->tid, "", piece));
        one.began = one.ended;
        one.work.calls++;
        one.peer = -1;
    }
    if (trace->has_unfinished &&
        memcmp(&trace->unfinished, &event->work.calls->signature, sizeof trace->unfinished) == 0)
        write_unfinished(trace, piece, 0);
    pthread_mutex_unlock(&trace->lock);
}

void tt_trace_set_unfinished(tt_trace *trace, const tt_event *event)
{
    char piece[TT_TRACE_PIECE_BYTES];
    pthread_mutex_lock(&trace->lock);
    if (trace->unfinished_offset < 0)
        trace->unfinished_offset = tt_trace_file_reserve(trace->file, sizeof piece);
    trace->unfinished = event->work.calls->signature;
    int tid = row_from(trace, event->began)->tid;
    write_unfinished(trace, piece, format_event(trace, event, tid, ",\"unfinished\":true", piece));
    pthread_mutex_unlock(&trace->lock);
}
