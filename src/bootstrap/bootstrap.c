#include "bootstrap/bootstrap.h"

#include <unistd.h>

#include "base/log.h"
#include "bootstrap/errors.h"
#include "bootstrap/state.h"
#include "shm/ipc.h"

#define DEFAULT_DEADLINE (600 * TT_SECOND)
/* How long a failed meeting stays open, so that ranks still on their way learn why it failed. */
#define LINGER (500 * TT_MILLISECOND)
#define FETCH_MICROSECONDS 500
/* Processes have odd names. */
#define NO_PROCESS 2

typedef tt_attendance meeting;

tt_segment_layout tt_bootstrap_layout(const tt_bootstrap_params *params, int local_size)
{
    tt_segment_layout layout = {params->size, .is_shared = local_size > 1};
    layout.bytes[TT_SECTION_CONTROL] = tt_team_section_bytes(params->size);
    layout.bytes[TT_SECTION_BOOTSTRAP] = sizeof(tt_bootstrap_header);
    params->size_sections(local_size, &layout);
    return layout;
}

/* Adds `change` unless the bootstrap has ended, one way or the other; returns the result. */
static uint32_t update_joined(tt_bootstrap_header *header, uint32_t change)
{
    uint32_t count = tt_header_joined(header);
    while (count < tt_header_quorum(header))
        if (atomic_compare_exchange_weak_explicit(&header->joined, &count, count + change,
                                                  memory_order_acq_rel, memory_order_acquire))
            return count + change;
    return count;
}

/* A shrink's bootstrap goes on without ranks that are lost or give up. */
static bool is_tolerant(const meeting *m)
{
    return m->params->state_in_parent != NULL;
}

/* Fails the bootstrap for everybody, unless it has just become complete. */
static void call_off(meeting *m)
{
    if (is_tolerant(m) && m->team->own && m->fault->status == TUTTI_ERR_ABORTED)
        tt_team_mark_gone(m->team, m->team->rank, TT_PEER_LEFT);
    else if (m->rendezvous.segment &&
             update_joined(m->header, TT_BOOTSTRAP_FAILED) & TT_BOOTSTRAP_FAILED)
        tt_team_raise(m->team, m->fault);
}

static uint32_t count_arrivals(const tt_bootstrap_header *header)
{
    /* Relaxed: each args speaks for itself. */
    uint32_t count = atomic_load_explicit(&header->arrivals, memory_order_relaxed);
    return TT_MIN(count, TT_MAX_LOCAL_RANKS);
}

/* -1 until it has written its rank. Acquire: its claim on the seat then shows. */
static int rank_arrived(const tt_bootstrap_header *header, uint32_t arrival)
{
    return atomic_load_explicit(&header->arrived[arrival], memory_order_acquire) - 1;
}

static tt_rank_set absentees(const meeting *m)
{
    const tt_bootstrap_header *header = m->header;
    tt_rank_set present = {{0}};
    for (uint32_t arrival = 0; arrival < count_arrivals(header); arrival++)
        if (rank_arrived(header, arrival) >= 0)
            tt_rank_set_add(&present, rank_arrived(header, arrival));
    tt_rank_set absent = {{0}};
    for (int rank = 0; rank < m->team->size; rank++)
        if (tt_span_may_be_here(m, rank) && !tt_rank_set_has(&present, rank))
            tt_rank_set_add(&absent, rank);
    return absent;
}

static void describe_absence(meeting *m, tt_rank_set *absent, tt_text *text)
{
    char obstacle[TT_ERROR_BYTES];
    tt_text troubles = tt_text_start(obstacle, sizeof obstacle);
    *absent = absentees(m);
    int unreached = tt_span_describe(m, absent, &troubles);
    if (tt_rank_set_count(absent) > 0) {
        tt_text_add_each_rank(text, absent);
        tt_text_add(text, " did not join; ");
    }
    if (troubles.length > 0)
        tt_text_add(text, "%s", obstacle);
    else if (tt_rank_set_count(absent) > 0)
        tt_text_add(text, "all %d ranks must start, with the same id", m->params->size);
    else
        tt_text_add(text, "a rank that has begun to join does not answer; it may be stopped");
    if (unreached >= 0)
        tt_rank_set_add(absent, unreached);
}

static void describe_links(const tt_team *team, tt_rank_set *culprits, tt_text *text)
{
    int rank = tt_mesh_next_unreached(team->mesh, 0);
    if (rank < 0) {
        tt_text_add(text, "all ranks have come, but some cannot reach each other");
        return;
    }
    tt_rank_set_add(culprits, rank);
    tt_rank_set_add(culprits, team->rank);
    tt_text_add(text, "rank %d cannot reach rank %d (", team->rank, rank);
    tt_text_add_process(text, team, rank);
    tt_text_add(text, "): ");
    tt_mesh_describe_tries(team->mesh, rank, text);
}

static void describe_wait(meeting *m, tt_fault *report)
{
    *report = (tt_fault){.status = TUTTI_ERR_TIMEOUT};
    tt_text text = tt_text_start(report->message, sizeof report->message);
    tt_text_add(&text, "init has waited %.1f s: ", (double)m->deadline.waited / TT_SECOND);
    if (!m->has_ticket)
        m->params->source->describe(m->params->source->context, &text);
    else if (!m->rendezvous.segment)
        tt_text_add(&text,
                    "the process that came first (pid %d) does not answer; it may be stopped",
                    m->rendezvous.creator_pid);
    else if (m->team->mesh)
        describe_links(m->team, &report->culprits, &text);
    else
        describe_absence(m, &report->culprits, &text);
}

bool tt_attendance_is_overdue(meeting *m, int64_t extra)
{
    if (tt_deadline_update(&m->deadline) - extra >= m->deadline.timeout) {
        describe_wait(m, m->fault);
        return true;
    }
    if (tt_deadline_take_warning(&m->deadline)) {
        tt_fault report;
        describe_wait(m, &report);
        tt_log(TT_LOG_WARN, m->params->rank, "%s", report.message);
    }
    return false;
}

static bool must_give_up(meeting *m)
{
    return m->params->should_abort(m->params->context, false, m->fault) ||
           tt_attendance_is_overdue(m, 0);
}

/* Each rank looks only at the next one that has come, so that a big meeting stays cheap. */
static bool neighbour_has_died(meeting *m)
{
    const tt_team *team = m->team;
    uint32_t count = count_arrivals(m->header);
    for (uint32_t i = 1; i < count; i++) {
        int rank = rank_arrived(m->header, (m->arrival + i) % count);
        if (rank < 0)
            continue;
        uint64_t process = tt_team_process(team, rank);
        if (process == m->process || !tt_process_has_ended(process))
            return false;
        return tt_attendance_fail(m, tt_rank_ended_in_init(rank), rank);
    }
    return false;
}

/* Claims the ranks that will never come, as dead, and ends the wait once no other is missing. It
 * does not go by the count, since a rank may die between claiming its args and counting itself. */
static void write_off_the_lost(meeting *m)
{
    const tt_bootstrap_params *params = m->params;
    const tt_team *parent = params->parent;
    bool is_complete = true;
    for (int rank = 0; rank < params->size; rank++) {
        if (!tt_span_may_be_here(m, rank) || tt_team_state(m->team, rank) != TT_PEER_ABSENT)
            continue;
        int old = params->parent_ranks[rank];
        if (params->state_in_parent(params->context, rank) == TT_PEER_JOINED)
            is_complete = false;
        else if (!tt_team_claim(m->team, rank, NO_PROCESS, tt_team_pid(parent, old),
                                tt_team_world_rank(parent, old), TT_PEER_DEAD) &&
                 tt_team_state(m->team, rank) == TT_PEER_ABSENT)
            tt_team_mark_gone(m->team, rank, TT_PEER_DEAD);
    }
    if (is_complete && update_joined(m->header, (uint32_t)m->quorum) == (uint32_t)m->quorum)
        tt_rendezvous_wake_all(&m->rendezvous);
}

/* Nothing says which of two ranks that differ is the wrong one. */
static bool differs_from_creator(meeting *m, int rank)
{
    tt_attendance_fail(m, TUTTI_ERR_MISMATCH, rank);
    tt_rank_set_add(&m->fault->culprits, m->rendezvous.segment->header->creator);
    return true;
}

static bool stranger_has_come(meeting *m)
{
    int stranger = -1;
    return tt_segment_check_versions(m->rendezvous.segment, &stranger) != TUTTI_OK &&
           differs_from_creator(m, stranger);
}

static bool cannot_serve(meeting *m)
{
    int event = m->client ? tt_root_client_descriptor(m->client) : -1;
    tutti_status status = tt_rendezvous_serve(&m->rendezvous, m->rendezvous.is_creator, event);
    return status != TUTTI_OK && tt_attendance_fail(m, status, m->params->rank);
}

static tutti_status claim_own_rank(const tt_bootstrap_params *params, uint64_t process,
                                   tt_team *team)
{
    if (!tt_team_claim(team, team->rank, process, getpid(), params->world_rank, TT_PEER_JOINED))
        return tt_rank_is_taken(team->rank);
    team->own = &team->states[team->rank];
    if (params->device)
        tt_team_publish_device(team, params->device);
    return TUTTI_OK;
}

static tutti_status compare_sizes(const tt_bootstrap_params *params, const tt_team *team)
{
    if (params->size == team->size)
        return TUTTI_OK;
    return tt_sizes_differ(team->rank, params->size, team->segment->header->creator, team->size);
}

static tutti_status compare_settings(const meeting *m)
{
    return tt_settings_compare(m->params->settings, m->team->rank, &m->header->settings,
                               m->rendezvous.segment->header->creator);
}

/* Relaxed, here and in count_cores: what ends the bootstrap orders them. */
static void add_cores(meeting *m)
{
    if (sched_getaffinity(0, sizeof m->cores, &m->cores) != 0)
        memset(&m->cores, 0xff, sizeof m->cores);
    uint64_t words[TT_COUNT_OF(m->header->cores)];
    memcpy(words, &m->cores, sizeof words);
    for (size_t i = 0; i < TT_COUNT_OF(words); i++)
        atomic_fetch_or_explicit(&m->header->cores[i], words[i], memory_order_relaxed);
}

static int count_cores(const tt_bootstrap_header *header)
{
    int count = 0;
    for (size_t i = 0; i < TT_COUNT_OF(header->cores); i++)
        count +=
            __builtin_popcountll(atomic_load_explicit(&header->cores[i], memory_order_relaxed));
    return count;
}

/* Before anybody else can have the segment. */
static tutti_status fill_in_header(meeting *m)
{
    m->header->settings = *m->params->settings;
    m->header->secret_digest = tt_secrets_digest(&m->handle);
    tutti_status status = m->is_preliminary ? tt_secrets_offer_private_id(m) : TUTTI_OK;
    /* Release: pairs with tt_header_quorum. */
    atomic_store_explicit(&m->header->quorum, (uint32_t)m->quorum, memory_order_release);
    return status;
}

static tutti_status sign_in(meeting *m)
{
    tt_bootstrap_header *header = m->header;
    /* Relaxed: it only has to count. */
    m->arrival = atomic_fetch_add_explicit(&header->arrivals, 1, memory_order_relaxed);
    if (m->arrival >= TT_MAX_LOCAL_RANKS)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "rank %d is one too many on its machine; the most is %d ranks",
                       m->team->rank, TT_MAX_LOCAL_RANKS);
    atomic_store_explicit(&header->arrived[m->arrival], 1 + m->team->rank, memory_order_release);
    return TUTTI_OK;
}

static bool is_over(const tt_bootstrap_header *header)
{
    /* Relaxed: a lone flag. */
    return tt_header_has_quorum(header) ||
           atomic_load_explicit(&header->is_multi_machine, memory_order_relaxed);
}

static void leave_segment(meeting *m)
{
    tt_segment_release(m->rendezvous.segment);
    m->rendezvous.segment = NULL;
    tt_rendezvous_end(&m->rendezvous);
}

/* False if it gave up. */
static bool enter(meeting *m, const tt_segment_layout *layout)
{
    const tt_bootstrap_params *params = m->params;
    tt_rendezvous *rendezvous = &m->rendezvous;
    while (!rendezvous->segment) {
        tutti_status status = tt_rendezvous_try(rendezvous, params->rank, layout);
        if (rendezvous->segment) {
            *m->team = tt_team_view(rendezvous->segment, params->rank, params->settings);
            m->header = tt_segment_section(rendezvous->segment, TT_SECTION_BOOTSTRAP);
        }
        if (status == TUTTI_OK && rendezvous->is_creator)
            status = fill_in_header(m);
        if (status != TUTTI_OK)
            return !tt_attendance_fail(m, status, params->rank);
        /* An earlier communicator of this id, whose ranks are still on their way out. */
        if (rendezvous->segment && is_over(m->header))
            leave_segment(m);
        if (!rendezvous->segment && must_give_up(m))
            return false;
    }
    if (tt_secrets_compare(m) != TUTTI_OK) {
        leave_segment(m);
        return !tt_attendance_fail(m, TUTTI_ERR_MISMATCH, params->rank);
    }
    if (compare_sizes(params, m->team) != TUTTI_OK)
        return !differs_from_creator(m, params->rank);
    add_cores(m);
    tutti_status status = claim_own_rank(params, m->process, m->team);
    if (status == TUTTI_OK)
        status = sign_in(m);
    if (status != TUTTI_OK)
        return !tt_attendance_fail(m, status, params->rank);
    return compare_settings(m) == TUTTI_OK || !differs_from_creator(m, params->rank);
}

static bool has_met(const meeting *m)
{
    return m->team->own && !tt_team_gone(m->team, m->team->rank) &&
           (tt_header_has_quorum(m->header) || (m->client && m->members));
}

static bool has_failed(const meeting *m)
{
    return tt_header_joined(m->header) & TT_BOOTSTRAP_FAILED ||
           tt_team_gone(m->team, m->team->rank);
}

static bool is_waiting(const meeting *m)
{
    return !has_met(m) && !has_failed(m) && !tt_attendance_must_start_again(m);
}

static void await_others(meeting *m)
{
    bool tolerant = is_tolerant(m);
    if (!tolerant && update_joined(m->header, 1) == tt_header_quorum(m->header))
        tt_rendezvous_wake_all(&m->rendezvous);
    while (is_waiting(m)) {
        if (tolerant)
            write_off_the_lost(m);
        if (tt_span_has_failed(m) ||
            (is_waiting(m) && (must_give_up(m) || stranger_has_come(m) ||
                               (!tolerant && neighbour_has_died(m)) || cannot_serve(m))))
            call_off(m);
        tt_secrets_warn_of_refusal(m);
    }
}

static bool everybody_can_know(const meeting *m)
{
    const tt_fault *fault = tt_team_fault(m->team);
    if (!fault)
        return false;
    tt_rank_set absent = absentees(m);
    return tt_rank_set_count(&absent) == 0 ||
           (fault->status == TUTTI_ERR_PEER_LOST && m->params->reports_losses);
}

/* All ranks of a machine report the one fault that came first. */
static void wind_up(meeting *m)
{
    tt_team *team = m->team;
    if (m->fault->status == TUTTI_OK)
        tt_attendance_fail(
            m, TT_FAIL(TUTTI_ERR_PEER_LOST, "a rank gave up during init, and then vanished"), -1);
    bool aborted_here = m->fault->status == TUTTI_ERR_ABORTED;
    int64_t deadline = tt_now() + LINGER;
    for (bool lingers = true; lingers;) {
        lingers = !aborted_here && !everybody_can_know(m) && tt_now() < deadline;
        if (tt_team_failed(team)) {
            *m->fault = *tt_team_fault(team);
            tt_span_call_off(m, lingers);
        }
        lingers = lingers && tt_rendezvous_serve(&m->rendezvous, true, -1) == TUTTI_OK;
    }
}

/* False if it gave up. */
static bool fetch_ticket(meeting *m)
{
    const tt_handle_source *source = m->params->source;
    m->handle = m->params->handle;
    tutti_status status = TUTTI_OK;
    while (source && (status = source->fetch(source->context, &m->handle)) == TUTTI_IN_PROGRESS) {
        if (must_give_up(m))
            return false;
        usleep(FETCH_MICROSECONDS);
    }
    m->has_ticket = status == TUTTI_OK;
    return m->has_ticket || !tt_attendance_fail(m, status, m->params->rank);
}

/* False if it gave up. */
static bool meet(meeting *m)
{
    tt_bootstrap_id id;
    tt_segment_layout layout;
    tutti_status status = tt_span_begin(m, &id, &layout);
    if (status != TUTTI_OK)
        return !tt_attendance_fail(m, status, m->params->rank);
    tt_rendezvous_start(&m->rendezvous, id);
    if (enter(m, &layout))
        await_others(m);
    else
        call_off(m);
    bool goes_on = has_met(m) || (tt_attendance_must_start_again(m) && !has_failed(m));
    if (!goes_on && m->rendezvous.segment)
        wind_up(m);
    tt_rendezvous_end(&m->rendezvous);
    return goes_on;
}

/* False if it gave up. */
static bool end_preliminary_meeting(meeting *m)
{
    const tt_bootstrap_header *header = m->header;
    tutti_status status = tt_header_has_quorum(header)
                              ? tt_handle_from_id(&header->private_id, &m->handle)
                              : TUTTI_OK;
    leave_segment(m);
    *m->team = (tt_team){0};
    m->is_preliminary = m->defers_check_in = false;
    return status == TUTTI_OK || !tt_attendance_fail(m, status, m->params->rank);
}

static bool attend_with_others(meeting *m)
{
    if (!fetch_ticket(m))
        return false;
    tt_span_prepare(m);
    if (m->is_preliminary && !(meet(m) && end_preliminary_meeting(m)))
        return false;
    return meet(m);
}

/* False if it gave up. */
static bool survey_machines(meeting *m)
{
    m->team->local_cores = count_cores(m->header);
    if (!m->members) {
        m->team->crowded = m->team->local_cores < m->team->size;
        return true;
    }
    tutti_status status = tt_span_adopt(m);
    if (status != TUTTI_OK) {
        tt_attendance_fail(m, status, m->params->rank);
        tt_team_raise(m->team, m->fault);
    }
    return status == TUTTI_OK;
}

static tutti_status attend_alone(const tt_bootstrap_params *params, tt_team *team)
{
    tt_root_release(tt_root_hold(&params->handle));
    int no_file;
    tt_segment *segment;
    tt_segment_layout layout = tt_bootstrap_layout(params, 1);
    TT_TRY(tt_segment_create(&layout, 0, &no_file, &segment));
    *team = tt_team_view(segment, 0, params->settings);
    return claim_own_rank(params, 1, team);
}

tutti_status tt_bootstrap_join(const tt_bootstrap_params *params, tt_team *team, tt_fault *fault)
{
    *team = (tt_team){0};
    fault->status = TUTTI_OK;
    const tt_settings *settings = params->settings;
    meeting m = {.params = params,
                 .team = team,
                 .fault = fault,
                 .deadline =
                     tt_deadline_start(settings->timeout ? settings->timeout : DEFAULT_DEADLINE,
                                       settings->warn_after)};
    tutti_status status =
        params->size == 1 ? attend_alone(params, team) : tt_ipc_acquire(&m.process);
    if (status != TUTTI_OK)
        tt_attendance_fail(&m, status, params->rank);
    if (status != TUTTI_OK || params->size == 1)
        return status;
    bool met = attend_with_others(&m) && survey_machines(&m);
    status = met && team->mesh ? tt_span_link(&m) : TUTTI_OK;
    tt_span_end(&m);
    if (met)
        return status;
    tt_team_free_peers(team);
    if (m.rendezvous.segment)
        tt_segment_release(m.rendezvous.segment);
    tt_ipc_release();
    *team = (tt_team){0};
    return TT_FAIL(fault->status, "%s", fault->message);
}

void tt_bootstrap_leave(tt_team *team)
{
    tt_team_depart(team, TT_PEER_LEFT);
    tt_mesh_close(team->mesh);
    tt_team_free_peers(team);
    tt_segment_release(team->segment);
    if (team->size > 1)
        tt_ipc_release();
}
