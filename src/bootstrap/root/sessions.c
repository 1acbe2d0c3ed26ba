#include "bootstrap/root/sessions.h"

#include "base/clock.h"
#include "base/system.h"
#include "bootstrap/errors.h"
#include "bootstrap/root/beacon.h"
#include "bootstrap/root/root.h"

/* Ranks that have a place and have yet to take it. Any more are told to come back. */
#define MAX_UNATTACHED 64
/* How long latecomers are told why a meeting failed; less than its ranks linger. */
#define MEMORY (400 * TT_MILLISECOND)

typedef struct {
    int rank;
    uint64_t branch;
} position;

typedef struct tt_session {
    struct tt_session *next;
    tt_bootstrap_id venue;
    uint64_t serial;
    tt_application first;
    int size;
    int count;
    int unattached;
    tt_wire *root;
    position *tree;
    tt_peer_info *members;
    tt_rank_set present;
    tt_note verdict; /* a fault, once its type is set */
    int64_t forget_in;
} session;

static tt_register *register_of(tt_party *party)
{
    return (tt_register *)party;
}

/* If this fails, the next tick tries again. */
static void bind_beacon(tt_register *book)
{
    tt_beacon_bind(&book->beacon, TT_BEACON_CALLERS, book->name);
}

static session *find_session(const tt_register *book, tt_bootstrap_id venue)
{
    session *found = book->sessions;
    while (found && (found->venue.high != venue.high || found->venue.low != venue.low))
        found = found->next;
    return found;
}

static void dismiss(tt_wire *wire, const tt_note *last_word)
{
    tt_wire_send(wire, last_word);
    tt_wire_close(wire);
}

static void dismiss_all(tt_register *book, const session *meeting, const tt_note *last_word)
{
    TT_EACH_WIRE(wire, &book->party)
    if (wire->subject == meeting)
        dismiss(wire, last_word);
}

static void forget(tt_register *book, session *meeting)
{
    dismiss_all(book, meeting, &(tt_note){.type = TT_NOTE_AGAIN});
    session **link = &book->sessions;
    while (*link != meeting)
        link = &(*link)->next;
    *link = meeting->next;
    free(meeting->tree);
    free(meeting->members);
    free(meeting);
}

void tt_register_clear(tt_register *book)
{
    while (book->sessions)
        forget(book, book->sessions);
    tt_unix_close(&book->beacon);
}

static void settle(tt_register *book, session *meeting, const tt_fault *fault)
{
    meeting->verdict = (tt_note){.type = TT_NOTE_FAULT, .fault = *fault};
    meeting->forget_in = MEMORY;
    dismiss_all(book, meeting, &meeting->verdict);
    /* Nobody else has been waiting, so the rank may just as well start over. */
    if (meeting->count == 1 && fault->status == TUTTI_ERR_ABORTED)
        forget(book, meeting);
}

/* This thread's last error. If the root agrees, it sends the fault back. */
static void object(const session *meeting, tutti_status status, int culprit, int other)
{
    tt_note note = {.type = TT_NOTE_FAULT, .fault = tt_fault_from_error(status, culprit)};
    tt_rank_set_add(&note.fault.culprits, other);
    tt_wire_send(meeting->root, &note);
}

static session *begin(tt_register *book, tt_bootstrap_id venue, tt_wire *root,
                      const tt_application *application)
{
    session *meeting = calloc(1, sizeof *meeting);
    position *tree = calloc(application->size, sizeof *tree);
    tt_peer_info *members = calloc(application->size, sizeof *members);
    if (!meeting || !tree || !members ||
        tt_random_fill(&meeting->serial, sizeof meeting->serial) != TUTTI_OK) {
        free(meeting);
        free(tree);
        free(members);
        return NULL;
    }
    meeting->venue = venue;
    meeting->first = *application;
    meeting->size = (int)application->size;
    meeting->root = root;
    meeting->tree = tree;
    meeting->members = members;
    meeting->next = book->sessions;
    book->sessions = meeting;
    return meeting;
}

static tutti_status compare(const session *meeting, int rank, const tt_application *application)
{
    const tt_application *first = &meeting->first;
    int first_rank = meeting->tree[0].rank;
    if (application->version != first->version)
        return tt_versions_differ(rank, application->version, first_rank, first->version);
    if (application->size != first->size)
        return tt_sizes_differ(rank, (int)application->size, first_rank, meeting->size);
    TT_TRY(tt_settings_compare(&application->settings, rank, &first->settings, first_rank));
    if (first->settings.transport == TT_TRANSPORT_SHM &&
        application->member.machine != first->member.machine)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "TUTTI_TRANSPORT is shm, but rank %d (on %s) shares no memory with rank %d "
                       "(on %s)",
                       rank, application->member.host, first_rank, first->member.host);
    return TUTTI_OK;
}

static bool is_admissible(const session *meeting, int rank, const tt_application *application)
{
    tutti_status status = compare(meeting, rank, application);
    if (status != TUTTI_OK)
        object(meeting, status, rank, meeting->tree[0].rank);
    else if (tt_rank_set_has(&meeting->present, rank))
        object(meeting, tt_rank_is_taken(rank), rank, rank);
    else
        return meeting->unattached < MAX_UNATTACHED;
    return false;
}

static void give_place(session *meeting, tt_wire *wire, const tt_application *application)
{
    int at = meeting->count++;
    meeting->tree[at] = (position){wire->rank, application->branch};
    meeting->members[wire->rank] = application->member;
    tt_rank_set_add(&meeting->present, wire->rank);
    meeting->unattached += at > 0;
    wire->subject = meeting;
    position parent = meeting->tree[(at - 1) / TT_TREE_FANOUT];
    tt_note note = {.type = TT_NOTE_PLACE,
                    .rank = parent.rank,
                    .place = {meeting->serial, (uint64_t)at, meeting->members[parent.rank]}};
    note.place.parent.service = parent.branch;
    tt_wire_send(wire, &note);
}

static void check_in(tt_register *book, tt_wire *wire, const tt_note *note)
{
    const tt_application *application = &note->application;
    session *meeting = find_session(book, wire->greeting.venue);
    wire->rank = note->rank;
    if (meeting && meeting->verdict.type)
        dismiss(wire, &meeting->verdict);
    else if (meeting ? is_admissible(meeting, wire->rank, application)
                     : (meeting = begin(book, wire->greeting.venue, wire, application)) != NULL)
        give_place(meeting, wire, application);
    else
        dismiss(wire, &(tt_note){.type = TT_NOTE_AGAIN});
}

/* For a rank that fails before it has checked in. */
static void hear_of_failure(tt_register *book, tt_bootstrap_id venue, const tt_fault *fault)
{
    session *meeting = find_session(book, venue);
    if (!meeting)
        meeting = begin(book, venue, NULL, &(tt_application){.size = 1});
    if (meeting && !meeting->verdict.type)
        settle(book, meeting, fault);
}

static void say_who_has_come(const tt_register *book, tt_wire *wire)
{
    const session *meeting = find_session(book, wire->greeting.venue);
    tt_note note = {.type = TT_NOTE_PRESENT};
    if (meeting)
        note.present = meeting->present;
    dismiss(wire, &note);
}

/* A rank that has yet to report its attachment is part of the complete tree all the same. */
static void conclude(tt_register *book, session *meeting)
{
    dismiss(meeting->root,
            &(tt_note){.type = TT_NOTE_TABLE, .table = {meeting->size, meeting->members}});
    dismiss_all(book, meeting, &(tt_note){.type = TT_NOTE_BYE});
    forget(book, meeting);
}

static void heard(tt_party *party, tt_wire *wire, const tt_note *note)
{
    tt_register *book = register_of(party);
    session *meeting = wire->subject;
    if (!meeting) {
        if (note->type == TT_NOTE_CHECK_IN) {
            check_in(book, wire, note);
        } else if (note->type == TT_NOTE_FAULT) {
            hear_of_failure(book, wire->greeting.venue, &note->fault);
            tt_wire_close(wire);
        } else {
            say_who_has_come(book, wire);
        }
    } else if (note->type == TT_NOTE_ATTACHED && wire != meeting->root) {
        meeting->unattached--;
        tt_wire_close(wire);
    } else if (note->type == TT_NOTE_READY && meeting->count == meeting->size) {
        conclude(book, meeting);
    } else if (note->type == TT_NOTE_FAULT) {
        settle(book, meeting, &note->fault);
    } else {
        forget(book, meeting);
    }
}

static void ended(tt_party *party, tt_wire *wire, tt_dial_outcome verdict, const char *why)
{
    (void)verdict, (void)why;
    if (!wire->subject)
        return;
    tt_fault fault = tt_fault_from_error(tt_rank_ended_in_init(wire->rank), wire->rank);
    settle(register_of(party), wire->subject, &fault);
}

static void connected(tt_party *party, tt_wire *wire)
{
    if (tt_party_activate(party) == TUTTI_OK)
        bind_beacon(register_of(party));
    else
        tt_wire_close(wire);
}

static void mismatched(tt_party *party, const tt_greeting *greeting, const char *message)
{
    tt_register *book = register_of(party);
    bool greeted = (greeting->venue.high | greeting->venue.low) != 0;
    tt_bootstrap_id venue = greeted ? greeting->venue : book->venue;
    tutti_status status = greeted ? TT_FAIL(TUTTI_ERR_MISMATCH, "rank %d cannot join: %s",
                                            (int)greeting->rank, message)
                                  : TT_FAIL(TUTTI_ERR_SYSTEM, "a rank cannot join: %s", message);
    tt_note note = {.type = TT_NOTE_FAULT,
                    .fault = tt_fault_from_error(status, greeted ? (int)greeting->rank : -1)};
    const session *meeting = find_session(book, venue);
    if (meeting && !meeting->verdict.type) {
        tt_wire_send(meeting->root, &note);
    } else if (tt_party_activate(party) == TUTTI_OK) {
        hear_of_failure(book, venue, &note.fault);
        bind_beacon(book);
    }
}

static void tend(tt_party *party, int64_t elapsed)
{
    tt_register *book = register_of(party);
    /* Somebody is waiting for an answer that was never sent. */
    if (party->starved) {
        tt_register_clear(book);
        tt_party_hang_up(party, 0);
        party->starved = false;
    }
    for (session *meeting = book->sessions, *next; meeting; meeting = next) {
        next = meeting->next;
        meeting->forget_in -= elapsed;
        if (meeting->verdict.type && meeting->forget_in <= 0)
            forget(book, meeting);
    }
    if (book->sessions || party->wires) {
        bind_beacon(book);
    } else {
        tt_unix_close(&book->beacon);
        tt_party_deactivate(party);
    }
}

static const tt_role role = {connected, heard, ended, tend, mismatched};

void tt_register_start(tt_register *book, const tt_bootstrap_handle *ticket, bool tls)
{
    *book = (tt_register){.party = {.role = &role,
                                    .credentials = tt_handle_credentials(ticket, tls),
                                    .ranks = TT_MAX_RANKS},
                          .venue = ticket->venue,
                          .name = ticket->desk.service,
                          .beacon = TT_UNIX_CLOSED};
}
