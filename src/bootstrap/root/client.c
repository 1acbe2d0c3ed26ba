#include "bootstrap/root/client.h"

#include <stdio.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "bootstrap/errors.h"
#include "bootstrap/root/root.h"
#include "control/conn.h"
#include "net/key.h"
#include "net/route.h"
#include "shm/unix_socket.h"

#define DIAL_TIMEOUT (20 * TT_SECOND)
#define MAX_PAUSE TT_SECOND
#define SURVEY_TIME (300 * TT_MILLISECOND)
#define HANG_UP_TIME (100 * TT_MILLISECOND)
#define TABLE_TIME_PER_RANK (100 * TT_MICROSECOND)
/* How long a desk's refusal is ignored, in case all ranks turn up on this machine, or the true desk
 * at another port. */
#define REFUSAL_GRACE (2 * TT_SECOND)

typedef enum { TO_DESK, TO_ASK, TO_PARENT, PARENT, TO_CHILD, CHILD, READY_CHILD } wire_stage;

struct tt_checkin {
    tt_party party;
    tt_checkin_options options;
    tt_contact desk; /* with the port that has answered, once one has */
    tt_unix_socket bell;

    bool placed;
    tt_place place;
    int parent_rank;
    tt_wire *up; /* to the parent once attached; for the root, to the desk */
    bool reported_ready;
    bool has_wires; /* or is pausing, until `pause` has run out */
    int64_t pause;
    int64_t next_pause;
    int64_t refused_for;
    tutti_status refusal;

    tutti_status status;
    tt_peer_info *members;
    tt_fault fault;
    bool told_others;
    bool answered;
    tt_rank_set present;
    char trouble[TT_ERROR_BYTES / 2];
    bool misses_parent; /* that is the trouble */
};

static tt_checkin *checkin_of(tt_party *party)
{
    return (tt_checkin *)party;
}

static int size_of(const tt_checkin *self)
{
    return (int)self->options.application.size;
}

static void finish(tt_checkin *self, tutti_status status)
{
    self->status = status;
    eventfd_write(self->bell.descriptor, 1);
}

/* With this thread's last error. */
static void fail(tt_checkin *self, tutti_status status, int culprit)
{
    if (self->status != TUTTI_IN_PROGRESS)
        return;
    self->fault = tt_fault_from_error(status, culprit);
    finish(self, status);
}

static void note_trouble(tt_checkin *self, const char *what, const char *why)
{
    snprintf(self->trouble, sizeof self->trouble, "%s: %s", what, why);
    self->misses_parent = false;
}

static void note_unreached(tt_checkin *self, const tt_wire *wire, const char *why)
{
    self->misses_parent = true;
    if (wire->stage == TO_DESK)
        note_trouble(self, "this rank cannot check in with other machines", why);
    else
        snprintf(self->trouble, sizeof self->trouble,
                 "this rank cannot reach rank %d (pid %d on %s): %s", self->parent_rank,
                 self->place.parent.pid, self->place.parent.host, why);
}

static void note_unanswered_dials(tt_checkin *self)
{
    TT_EACH_WIRE(wire, &self->party)
    {
        if (!wire->dial || wire->stage == TO_ASK || self->refused_for >= 0)
            continue;
        char tried[TT_ERROR_BYTES / 4];
        tt_dial_describe(wire->dial, tried, sizeof tried);
        note_unreached(self, wire, tried);
    }
}

static void try_later(tt_checkin *self)
{
    self->has_wires = false;
    self->pause = self->next_pause;
    self->next_pause = TT_MIN(2 * self->next_pause + 10 * TT_MILLISECOND, MAX_PAUSE);
}

static void tell_all(tt_checkin *self, const tt_note *note)
{
    TT_EACH_WIRE(wire, &self->party)
    {
        /* Other machines have yet to hear of a fault that came before the desk answered. */
        bool still_of_use = note->type == TT_NOTE_FAULT && wire->stage == TO_DESK && wire->dial;
        if (wire->stage == TO_ASK || still_of_use)
            continue;
        tt_wire_send(wire, note);
        tt_wire_close(wire);
    }
    self->up = NULL;
}

static void start_over(tt_checkin *self)
{
    tell_all(self, &(tt_note){.type = TT_NOTE_AGAIN});
    tt_party_hold(&self->party, true);
    self->placed = self->reported_ready = false;
    try_later(self);
}

static void dial(tt_checkin *self, const tt_contact *contact, wire_stage stage, int64_t timeout)
{
    tt_greeting greeting = {self->options.ticket->venue, self->place.session, self->options.rank};
    tt_wire *wire = tt_wire_dial(&self->party, contact, greeting, timeout);
    if (wire) {
        wire->stage = (int)stage;
        wire->rank = self->parent_rank;
        wire->subject = (void *)(uintptr_t)contact->port; /* NOLINT(performance-no-int-to-ptr) */
    } else if (self->options.needed || self->placed) {
        fail(self, TUTTI_ERR_SYSTEM, self->options.rank);
    } else {
        note_trouble(self, "this rank cannot call other machines", tutti_last_error());
        try_later(self);
    }
}

static int port_of(const tt_wire *wire)
{
    return (int)(uintptr_t)wire->subject;
}

static bool is_dialling_desk(const tt_checkin *self, int port)
{
    bool found = false;
    TT_EACH_WIRE(wire, &self->party)
    found |= wire->stage == TO_DESK && port_of(wire) == port;
    return found;
}

static void dial_next(tt_checkin *self)
{
    const tt_bootstrap_handle *ticket = self->options.ticket;
    self->has_wires = true;
    if (self->placed) {
        tt_contact parent = tt_peer_contact(&self->place.parent);
        dial(self, &parent, TO_PARENT, DIAL_TIMEOUT);
        return;
    }
    for (int spare = 0; spare <= ticket->spare_ports; spare++) {
        tt_contact desk = tt_root_contact(ticket, spare);
        if (!is_dialling_desk(self, desk.port))
            dial(self, &desk, TO_DESK, 0);
    }
}

/* A table that lists a rank which has since met all the others locally would be wrong. */
static bool is_needless(const tt_checkin *self)
{
    return tt_header_has_quorum(self->options.header);
}

static void report_if_ready(tt_checkin *self)
{
    int first_child = (int)self->place.position * TT_TREE_FANOUT + 1;
    int awaited = TT_MIN(size_of(self) - first_child, TT_TREE_FANOUT);
    TT_EACH_WIRE(wire, &self->party)
    awaited -= wire->stage == READY_CHILD;
    if (awaited > 0 || !self->up || self->reported_ready || is_needless(self))
        return;
    tt_wire_signal(self->up, TT_NOTE_READY);
    self->reported_ready = true;
}

static void connected(tt_party *party, tt_wire *wire)
{
    tt_checkin *self = checkin_of(party);
    if (!wire->dialled) {
        wire->stage = TO_CHILD;
        if (self->told_others)
            tt_wire_send(wire, &(tt_note){.type = TT_NOTE_FAULT, .fault = self->fault});
        if (self->told_others || wire->greeting.session != self->place.session)
            tt_wire_close(wire);
    } else if (wire->stage == TO_DESK && self->told_others) {
        tell_all(self, &(tt_note){.type = TT_NOTE_FAULT, .fault = self->fault});
    } else if (wire->stage == TO_DESK) {
        TT_EACH_WIRE(other, party)
        if (other != wire && other->stage == TO_DESK)
            tt_wire_close(other);
        const tt_bootstrap_handle *ticket = self->options.ticket;
        self->desk = tt_root_contact(ticket, port_of(wire) - ticket->desk.port);
        self->has_wires = true;
        self->refused_for = -1;
        self->trouble[0] = '\0';
        tt_wire_send(wire, &(tt_note){.type = TT_NOTE_CHECK_IN,
                                      .rank = self->options.rank,
                                      .application = self->options.application});
    } else {
        tt_wire_signal(wire, wire->stage == TO_ASK ? TT_NOTE_WHO : TT_NOTE_ATTACHED);
    }
}

static void take_place(tt_checkin *self, tt_wire *desk, const tt_note *note)
{
    self->placed = true;
    self->place = note->place;
    self->parent_rank = note->rank;
    self->next_pause = 0;
    tt_party_hold(&self->party, false);
    if (self->place.position == 0)
        self->up = desk;
    else
        dial_next(self);
}

static void attach(tt_checkin *self, tt_wire *wire)
{
    if (wire->stage == TO_CHILD) {
        wire->stage = CHILD;
        tt_wire_signal(wire, TT_NOTE_ATTACHED);
    } else if (wire->stage == TO_PARENT) {
        wire->stage = PARENT;
        self->up = wire;
        self->trouble[0] = '\0';
        TT_EACH_WIRE(desk, &self->party)
        {
            if (desk->stage != TO_DESK)
                continue;
            tt_wire_signal(desk, TT_NOTE_ATTACHED);
            tt_wire_close(desk);
        }
    }
}

static void take_table(tt_checkin *self, const tt_note *note)
{
    if (note->table.count != size_of(self) || is_needless(self)) {
        start_over(self);
        return;
    }
    size_t bytes = (size_t)size_of(self) * sizeof *self->members;
    self->members = malloc(bytes);
    if (!self->members) {
        fail(self, TT_FAIL_SYSTEM("cannot allocate a communicator"), self->options.rank);
        return;
    }
    memcpy(self->members, note->table.members, bytes);
    tt_wire_close(self->up);
    tell_all(self, note);
    finish(self, TUTTI_OK);
}

/* Another rank's time may run out first, while only this one knows why. */
static void take_fault(tt_checkin *self, const tt_fault *fault)
{
    self->fault = *fault;
    note_unanswered_dials(self);
    if (fault->status == TUTTI_ERR_TIMEOUT && self->trouble[0]) {
        tt_text text = tt_text_start(self->fault.message, sizeof self->fault.message);
        tt_text_add(&text, "%s; %s", fault->message, self->trouble);
    }
    finish(self, fault->status);
}

static void heard(tt_party *party, tt_wire *wire, const tt_note *note)
{
    tt_checkin *self = checkin_of(party);
    if (note->type == TT_NOTE_PRESENT) {
        self->present = note->present;
        self->answered = true;
        tt_switchboard_notify();
    }
    if (note->type == TT_NOTE_PRESENT || note->type == TT_NOTE_BYE)
        tt_wire_close(wire);
    if (self->status != TUTTI_IN_PROGRESS)
        return;
    if (note->type == TT_NOTE_PLACE && !self->placed) {
        take_place(self, wire, note);
    } else if (note->type == TT_NOTE_ATTACHED) {
        attach(self, wire);
    } else if (note->type == TT_NOTE_READY && wire->stage == CHILD) {
        wire->stage = READY_CHILD;
    } else if (note->type == TT_NOTE_TABLE && wire == self->up) {
        take_table(self, note);
    } else if (note->type == TT_NOTE_AGAIN) {
        start_over(self);
    } else if (note->type == TT_NOTE_FAULT) {
        take_fault(self, &note->fault);
    }
    report_if_ready(self);
}

static void note_denial(tt_checkin *self, const char *tried)
{
    const tt_secret_source source = self->options.ticket->secret_source;
    tt_text text = tt_text_start(self->trouble, sizeof self->trouble);
    tt_text_add(&text, "this rank cannot check in with other machines: ");
    char path[PATH_MAX];
    if (source == TT_SECRET_OF_KEY && tt_key_path(path) == TUTTI_OK)
        tt_text_add(&text,
                    "its key is not the job's; set TUTTI_SECRET to one long random text on all "
                    "ranks, or copy the file %.300s from the job's first machine to the others",
                    path);
    else
        tt_text_add(&text,
                    "its secret is not the job's; TUTTI_SECRET is %s here, and must be the same "
                    "on all ranks%s",
                    source == TT_SECRET_OF_VARIABLE ? "set" : "not set",
                    self->options.ticket->from_id ? " and in the process that made the id" : "");
    tt_text_add(&text, "; %s", tried);
}

/* Other failures may pass, or may not matter if all ranks turn up on this machine. */
static bool is_refusal(const tt_checkin *self, tt_dial_outcome verdict)
{
    if (verdict == TT_DIAL_FAILED)
        return self->party.credentials.tls || !tt_contact_is_local(&self->desk);
    return verdict == TT_DIAL_DENIED || verdict == TT_DIAL_MISMATCH;
}

static void lose_desk(tt_checkin *self, const tt_wire *wire, tt_dial_outcome verdict,
                      const char *why)
{
    if (wire->connected && self->placed) {
        /* The tree stays, so that a death is still named. */
        note_trouble(self, "the process where machines check in has gone",
                     "it made the id, and must live until all ranks have joined");
    } else if (self->options.needed && verdict == TT_DIAL_FAILED) {
        fail(self, TT_FAIL(TUTTI_ERR_SYSTEM, "%s", why), self->options.rank);
    } else if (is_refusal(self, verdict)) {
        note_unreached(self, wire, why);
        if (verdict == TT_DIAL_DENIED)
            note_denial(self, why);
        self->refusal = verdict == TT_DIAL_FAILED ? TUTTI_ERR_SYSTEM : TUTTI_ERR_MISMATCH;
        /* A stranger may hold one of several ports, so the calls to the others go on. */
        bool is_final = self->options.needed && self->options.ticket->spare_ports == 0;
        if (self->refused_for < 0)
            self->refused_for = is_final ? REFUSAL_GRACE : 0;
        try_later(self);
    } else {
        note_unreached(self, wire, why);
        start_over(self);
    }
}

static void ended(tt_party *party, tt_wire *wire, tt_dial_outcome verdict, const char *why)
{
    tt_checkin *self = checkin_of(party);
    if (wire == self->up)
        self->up = NULL;
    if (wire->stage == TO_DESK) {
        lose_desk(self, wire, verdict, why);
    } else if (wire->stage == TO_PARENT && verdict == TT_DIAL_FAILED && self->options.needed) {
        fail(self, TT_FAIL(TUTTI_ERR_SYSTEM, "%s", why), self->options.rank);
    } else if (wire->stage == TO_PARENT) {
        /* If the parent has gone, the desk will say why. */
        note_unreached(self, wire, why);
        try_later(self);
    } else if (wire->stage != TO_ASK && wire->stage != TO_CHILD) {
        fail(self, tt_rank_ended_in_init(wire->rank), wire->rank);
    }
}

static void tend(tt_party *party, int64_t elapsed)
{
    tt_checkin *self = checkin_of(party);
    if (party->starved)
        fail(self, tt_party_report_starving(party), self->options.rank);
    self->refused_for += self->refused_for < 0 ? 0 : elapsed;
    if (self->refused_for >= REFUSAL_GRACE)
        fail(self, TT_FAIL(self->refusal, "%s", self->trouble), self->options.rank);
    self->pause -= elapsed;
    if (self->status == TUTTI_IN_PROGRESS && !self->has_wires && self->pause <= 0)
        dial_next(self);
}

static const tt_role role = {connected, heard, ended, tend, NULL};

static tutti_status begin(tt_checkin *self)
{
    int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell < 0)
        return TT_FAIL_SYSTEM("cannot wait for other machines");
    tt_unix_adopt(&self->bell, bell);
    tt_contact branch;
    TT_TRY(tt_party_listen(&self->party, 0, 0, &branch));
    self->options.application.branch = branch.service;
    TT_TRY(tt_party_activate(&self->party));
    dial_next(self);
    return TUTTI_OK;
}

tutti_status tt_checkin_start(const tt_checkin_options *options, tt_checkin **checkin)
{
    tt_checkin *self = calloc(1, sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    bool tls = options->application.settings.tls;
    self->party = (tt_party){.role = &role,
                             .credentials = tt_handle_credentials(options->ticket, tls),
                             .ranks = TT_MAX_RANKS,
                             .holding = true};
    self->options = *options;
    self->desk = options->ticket->desk;
    self->bell = TT_UNIX_CLOSED;
    self->status = TUTTI_IN_PROGRESS;
    self->refused_for = -1;
    tt_switchboard_lock();
    tutti_status status = begin(self);
    tt_switchboard_unlock();
    if (status == TUTTI_OK)
        *checkin = self;
    else
        tt_checkin_end(self);
    return status;
}

int tt_checkin_descriptor(const tt_checkin *checkin)
{
    return checkin->bell.descriptor;
}

tutti_status tt_checkin_result(tt_checkin *checkin, tt_peer_info **members, tt_fault *fault)
{
    tt_switchboard_lock();
    tutti_status status = checkin->status;
    if (status == TUTTI_OK) {
        *members = checkin->members;
        checkin->members = NULL;
    } else if (status != TUTTI_IN_PROGRESS) {
        *fault = checkin->fault;
    }
    tt_switchboard_unlock();
    return status;
}

bool tt_checkin_survey(tt_checkin *checkin, tt_rank_set *present, int *unreached, tt_text *trouble)
{
    int64_t deadline = tt_now() + SURVEY_TIME;
    tt_switchboard_lock();
    checkin->answered = false;
    if (checkin->placed)
        dial(checkin, &checkin->desk, TO_ASK, SURVEY_TIME);
    while (checkin->placed && !checkin->answered && tt_switchboard_wait(deadline))
        continue;
    note_unanswered_dials(checkin);
    tt_text_add(trouble, "%s", checkin->trouble);
    *present = checkin->present;
    *unreached = checkin->trouble[0] && checkin->misses_parent ? checkin->parent_rank : -1;
    bool answered = checkin->answered;
    tt_switchboard_unlock();
    return answered;
}

void tt_checkin_fail(tt_checkin *checkin, const tt_fault *fault)
{
    tt_switchboard_lock();
    if (!checkin->told_others) {
        checkin->told_others = true;
        checkin->status = fault->status;
        checkin->fault = *fault;
        tell_all(checkin, &(tt_note){.type = TT_NOTE_FAULT, .fault = *fault});
        tt_party_hold(&checkin->party, false);
    }
    tt_switchboard_unlock();
}

void tt_checkin_end(tt_checkin *checkin)
{
    if (!checkin)
        return;
    tt_switchboard_lock();
    int64_t table_time = checkin->status == TUTTI_OK ? size_of(checkin) * TABLE_TIME_PER_RANK : 0;
    checkin->status = TUTTI_ERR_ABORTED;
    tell_all(checkin, &(tt_note){.type = TT_NOTE_AGAIN});
    tt_party_hold(&checkin->party, true);
    tt_party_hang_up(&checkin->party, HANG_UP_TIME + table_time);
    tt_party_end(&checkin->party);
    tt_switchboard_unlock();
    tt_unix_close(&checkin->bell);
    free(checkin->members);
    free(checkin);
}
