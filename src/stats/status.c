#include "stats/status.h"

#include "base/buffer.h"
#include "base/rank_set.h"
#include "stats/printable.h"

/* A busy rank rewrites its call millions of times a second, but takes nanoseconds over it. */
#define READ_ATTEMPTS 1000

typedef struct {
    tutti_sighting sighting; /* without the strings below, since a snapshot moves */
    tt_status_process process;
    char call[TT_SIGNATURE_TEXT_BYTES];
    char error[sizeof(((tt_stats *)0)->error)];
    tt_cycle_text cycle;
    tt_name name;
    tt_delay_list delays[2];
} snapshot;

typedef struct {
    tt_buffer snapshots;
    size_t count;
} collection;

/* Zeros if the writer has been stopped halfway. */
static void read_record(const _Atomic uint64_t *words, void *value, size_t bytes)
{
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++)
        if (tt_seqlock_read(words, value, bytes))
            return;
    memset(value, 0, bytes);
}

/* Zeros if the writer has been stopped halfway. Acquire: pairs with tt_stats_set_last_call. */
static tt_signature read_last_call(const tt_stats *stats)
{
    const _Atomic uint64_t *record = stats->last_call.words;
    uint64_t words[TT_COUNT_OF(stats->last_call.words)];
    tt_signature call = {0};
    for (int attempt = 0; attempt < READ_ATTEMPTS && call.number == 0; attempt++) {
        for (size_t i = 0; i < TT_COUNT_OF(words); i++)
            words[i] = atomic_load_explicit(&record[i], memory_order_acquire);
        if (words[0] == tt_counter_read(&record[0]))
            memcpy(&call, words, sizeof call);
    }
    return call;
}

/* Fills in the state, and returns the call to show. */
static tt_signature read_activity(const tt_stats *stats, bool failed, tutti_sighting *sighting)
{
    /* A failed rank keeps its last stall, though it no longer waits. */
    for (tt_stall_source source = 0; source < TT_STALL_SOURCES && !failed; source++) {
        tt_stall stall;
        read_record(stats->stalls[source].words, &stall, sizeof stall);
        if (stall.call.number == 0)
            continue;
        int64_t now = tt_now();
        sighting->state = "waiting";
        sighting->waits_for = stall.peer >= 0 && stall.peer < sighting->ranks ? stall.peer : -1;
        sighting->waiting_nanoseconds = (uint64_t)now - (uint64_t)TT_MIN(stall.since, now);
        return stall.call;
    }
    sighting->state = tt_counter_read(&stats->open_calls) ? "calling" : "idle";
    return read_last_call(stats);
}

static tutti_status add_snapshot(void *context, const tt_status_process *process,
                                 const tt_stats *stats)
{
    collection *all = context;
    TT_TRY(tt_buffer_reserve(&all->snapshots, (all->count + 1) * sizeof(snapshot), "the status"));
    snapshot *kept = (snapshot *)all->snapshots.data + all->count;
    tutti_sighting *sighting = &kept->sighting;
    *sighting = (tutti_sighting){sizeof *sighting,
                                 tt_counter_read(&stats->communicator),
                                 stats->parent,
                                 stats->rank,
                                 stats->size,
                                 process->pid,
                                 process->stopped,
                                 .waited_nanoseconds = tt_counter_read(&stats->wait.total) +
                                                       tt_counter_read(&stats->gpu_waited),
                                 .waits_for = -1};
    if (sighting->rank < 0 || sighting->rank >= sighting->ranks || sighting->ranks > TT_MAX_RANKS)
        return TUTTI_OK;
    kept->process = *process;
    kept->call[0] = kept->error[0] = '\0';
    /* Acquire: pairs with tt_stats_fail. */
    uint32_t phase = atomic_load_explicit(&stats->phase, memory_order_acquire);
    tt_signature call = read_activity(stats, phase == TT_STATS_FAILED, sighting);
    sighting->number = call.number;
    if (call.number && call.type < TT_DTYPE_COUNT && call.op <= TT_OP_PREMUL_SUM)
        tt_signature_describe(&call, kept->call);
    if (phase != TT_STATS_READY)
        sighting->state = phase == TT_STATS_JOINING ? "joining" : "failed";
    if (phase == TT_STATS_FAILED) {
        memcpy(kept->error, stats->error, sizeof kept->error);
        kept->error[sizeof kept->error - 1] = '\0';
        tt_make_printable(kept->error);
    }
    read_record(stats->cycle.words, &kept->cycle, sizeof kept->cycle);
    kept->cycle.text[sizeof kept->cycle.text - 1] = '\0';
    /* The control thread takes a tick to notice that a wait has ended. */
    if (strcmp(sighting->state, "waiting") != 0)
        kept->cycle.text[0] = '\0';
    tt_make_printable(kept->cycle.text);
    read_record(stats->name.words, &kept->name, sizeof kept->name);
    kept->name.text[sizeof kept->name.text - 1] = '\0';
    tt_make_printable(kept->name.text);
    for (size_t i = 0; i < TT_COUNT_OF(kept->delays); i++)
        tt_delays_copy(&stats->delays[i], sighting->rank, &kept->delays[i]);
    all->count++;
    return TUTTI_OK;
}

static int by_communicator_then_rank(const void *left, const void *right)
{
    const tutti_sighting *a = left;
    const tutti_sighting *b = right;
    if (a->communicator != b->communicator)
        return a->communicator < b->communicator ? -1 : 1;
    if (a->ranks != b->ranks)
        return a->ranks - b->ranks;
    return a->rank != b->rank ? a->rank - b->rank : a->pid - b->pid;
}

static tutti_status find_last(const snapshot *members, size_t count, tutti_sighting *shared)
{
    int ranks = members->sighting.ranks;
    int *times_last = calloc((size_t)ranks, sizeof *times_last);
    const tt_delay_list **lists = calloc(count, sizeof(const tt_delay_list *));
    tutti_status status =
        times_last && lists ? TUTTI_OK : TT_FAIL_SYSTEM("cannot allocate the status");
    for (size_t memory = 0; status == TUTTI_OK && memory < TT_COUNT_OF(members->delays); memory++) {
        for (size_t i = 0; i < count; i++)
            lists[i] = &members[i].delays[memory];
        status = tt_count_lateness(lists, count, ranks, times_last);
    }
    *shared = (tutti_sighting){.most_often_last = -1};
    for (int rank = 0; status == TUTTI_OK && rank < ranks; rank++) {
        shared->delayed_calls += times_last[rank];
        if (times_last[rank] > shared->times_last) {
            shared->times_last = times_last[rank];
            shared->most_often_last = rank;
        }
    }
    free(lists);
    free(times_last);
    return status;
}

static tutti_status visit_all(snapshot *snapshots, size_t count, tutti_sighting_fn *visit,
                              void *context)
{
    qsort(snapshots, count, sizeof *snapshots, by_communicator_then_rank);
    for (snapshot *first = snapshots, *end = first; first < snapshots + count;) {
        while (end < snapshots + count &&
               end->sighting.communicator == first->sighting.communicator &&
               end->sighting.ranks == first->sighting.ranks)
            end++;
        tutti_sighting shared;
        TT_TRY(find_last(first, (size_t)(end - first), &shared));
        for (; first < end; first++) {
            tutti_sighting *sighting = &first->sighting;
            sighting->program = first->process.program;
            sighting->error = first->error;
            sighting->call = first->call;
            sighting->circle = first->cycle.text;
            sighting->name = first->name.text;
            sighting->delayed_calls = shared.delayed_calls;
            sighting->most_often_last = shared.most_often_last;
            sighting->times_last = shared.times_last;
            visit(context, sighting);
        }
    }
    return TUTTI_OK;
}

tutti_status tt_status_collect(tutti_sighting_fn *visit, void *context)
{
    collection all = {0};
    tutti_status status = tt_status_search(add_snapshot, &all);
    if (status == TUTTI_OK && all.count > 0)
        status = visit_all(all.snapshots.data, all.count, visit, context);
    free(all.snapshots.data);
    return status;
}
