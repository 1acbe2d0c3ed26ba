/* On a stream, each note follows its length as four bytes. */
#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "control/switchboard.h"

#define LENGTH_BYTES sizeof(uint32_t)
#define READ_BYTES ((size_t)2048)
/* So that one talkative peer cannot hold the thread. */
#define MAX_READS 16
/* How long a closed wire waits for the other end to hang up too. Closing at once would answer its
 * next note with a reset, which discards what is still to be delivered. */
#define CLOSING_TIME (5 * TT_SECOND)

_Static_assert(sizeof(tt_greeting) <= TT_GREETING_BYTES, "a greeting fits a dial");

void tt_wire_cut(tt_wire *wire)
{
    if (wire->stream && wire->connected)
        tt_switchboard_watch(wire, EPOLL_CTL_DEL);
    tt_socket_close(wire->stream);
    wire->stream = NULL;
    tt_switchboard_notify();
}

void tt_wire_free(tt_wire *wire)
{
    tt_socket_close(wire->stream);
    free(wire->message);
    free(wire->in.data);
    free(wire->out.data);
    free(wire);
}

static void enlist(tt_wire **list, tt_wire *wire)
{
    wire->next = *list;
    *list = wire;
}

void tt_wire_close(tt_wire *wire)
{
    if (!wire || !wire->party)
        return;
    if (wire->dial) {
        tt_dial_end(wire->dial);
        wire->dial = NULL;
        tt_switchboard_recall(wire->party, wire);
    }
    tt_wire **link = &wire->party->wires;
    while (*link != wire)
        link = &(*link)->next;
    *link = wire->next;
    wire->owner = wire->party;
    wire->party = NULL;
    wire->closes_in = CLOSING_TIME;
    if (wire->connected)
        tt_switchboard_hurry(wire);
    else
        tt_wire_cut(wire);
    tt_switchboard_bury(wire);
}

static void end(tt_wire *wire, tt_dial_outcome verdict, const char *why)
{
    tt_party *party = wire->party;
    tt_wire_cut(wire);
    tt_wire_close(wire);
    if (party)
        party->role->ended(party, wire, verdict, why);
}

/* A failed write is left for the next read to find, after all that the other end had sent. */
void tt_wire_flush(tt_wire *wire)
{
    if (!wire->stream)
        return;
    ssize_t moved = 1;
    while (tt_wire_backlog(wire) > 0 && moved > 0) {
        struct iovec rest = {(char *)wire->out.data + wire->sent, tt_wire_backlog(wire)};
        moved = tt_socket_write(wire->stream, &rest, 1);
        wire->sent += moved < 0 ? rest.iov_len : (size_t)moved;
    }
    bool blocked = tt_wire_backlog(wire) > 0;
    if (blocked != wire->blocked) {
        wire->blocked = blocked;
        tt_switchboard_watch(wire, EPOLL_CTL_MOD);
    }
    if (blocked)
        return;
    wire->sent = wire->queued = 0;
    if (!wire->party && wire->needs_no_goodbye)
        tt_wire_cut(wire);
    else if (!wire->party)
        shutdown(tt_socket_descriptor(wire->stream), SHUT_WR);
}

void tt_wire_post(tt_wire *wire, const tt_note *note)
{
    if (!wire->connected || !wire->party)
        return;
    uint32_t length = (uint32_t)tt_note_encode(note, NULL);
    size_t total = wire->queued + LENGTH_BYTES + length;
    if (tt_buffer_reserve(&wire->out, TT_MAX(total, READ_BYTES), "a message") != TUTTI_OK) {
        wire->party->starved = true;
        return;
    }
    unsigned char *at = (unsigned char *)wire->out.data + wire->queued;
    memcpy(at, &length, LENGTH_BYTES);
    tt_note_encode(note, at + LENGTH_BYTES);
    wire->queued = total;
}

void tt_wire_send(tt_wire *wire, const tt_note *note)
{
    tt_wire_post(wire, note);
    if (wire->connected)
        tt_switchboard_hurry(wire);
}

void tt_wire_signal(tt_wire *wire, tt_note_type type)
{
    tt_wire_send(wire, &(tt_note){.type = type});
}

/* Hands the party every whole note. False if one is malformed. */
static bool hear_notes(tt_wire *wire)
{
    unsigned char *bytes = wire->in.data;
    size_t at = 0;
    while (wire->party && wire->received - at >= LENGTH_BYTES) {
        uint32_t length;
        memcpy(&length, bytes + at, LENGTH_BYTES);
        if (length > TT_NOTE_MAX_BYTES)
            return false;
        if (wire->received - at - LENGTH_BYTES < length)
            break;
        tt_note note;
        if (!tt_note_decode(bytes + at + LENGTH_BYTES, length, wire->party->ranks, &note))
            return false;
        at += LENGTH_BYTES + length;
        wire->party->role->heard(wire->party, wire, &note);
    }
    wire->received = wire->party ? wire->received - at : 0;
    memmove(bytes, bytes + at, wire->received);
    return true;
}

/* False once there is nothing more to read for now. */
static bool read_some(tt_wire *wire)
{
    if (tt_buffer_reserve(&wire->in, wire->received + READ_BYTES, "a message") != TUTTI_OK) {
        if (wire->party)
            wire->party->starved = true;
        return false;
    }
    struct iovec room = {(char *)wire->in.data + wire->received,
                         wire->in.capacity - wire->received};
    ssize_t moved = tt_socket_read(wire->stream, &room, 1);
    if (moved < 0) {
        wire->ended_in_order = errno == 0;
        bool hung_up = errno == 0 || errno == ECONNRESET || errno == EPIPE;
        end(wire, hung_up ? TT_DIAL_CONNECTED : TT_DIAL_SILENT, "the connection has ended");
        return false;
    }
    wire->received += (size_t)moved;
    if (!hear_notes(wire))
        end(wire, TT_DIAL_SILENT, "a malformed message has come");
    return (size_t)moved == room.iov_len;
}

void tt_wire_read(tt_wire *wire)
{
    for (int reads = 1; wire->stream; reads++) {
        bool more = read_some(wire) && reads < MAX_READS;
        if (!more && !(wire->stream && tt_socket_has_buffered(wire->stream)))
            return;
    }
}

static void bring_up(tt_wire *wire)
{
    if (!tt_switchboard_watch(wire, EPOLL_CTL_ADD)) {
        tt_error_set_system("cannot watch a connection");
        end(wire, TT_DIAL_FAILED, tutti_last_error());
        return;
    }
    wire->connected = true;
    wire->party->role->connected(wire->party, wire);
    if (wire->stream && tt_socket_has_buffered(wire->stream))
        tt_wire_read(wire);
}

void tt_wire_arrive(tt_wire *wire)
{
    tt_party *party = wire->party;
    if (wire->dialled) {
        tt_dial_end(wire->dial);
        wire->dial = NULL;
        if (wire->stream)
            bring_up(wire);
        else
            end(wire, wire->verdict, wire->message ? wire->message : "no connection");
    } else if (!wire->stream) {
        if (wire->message)
            party->role->mismatched(party, &wire->greeting, wire->message);
        tt_wire_free(wire);
    } else {
        enlist(party->holding ? &party->held : &party->wires, wire);
        if (!party->holding)
            bring_up(wire);
    }
}

void tt_party_hold(tt_party *party, bool holding)
{
    party->holding = holding;
    while (!party->holding && party->held) {
        tt_wire *wire = party->held;
        party->held = wire->next;
        if (tt_switchboard_deliver(wire))
            continue;
        tt_wire_free(wire);
    }
}

/* On src/net's thread, as are the next three. A caller that finds no memory here tries again. */
static void announce(tt_party *party, tt_socket *stream, const void *greeting, const char *message)
{
    tt_wire *wire = calloc(1, sizeof *wire);
    if (!wire) {
        tt_socket_close(stream);
        return;
    }
    *wire =
        (tt_wire){.party = party, .stream = stream, .message = message ? strdup(message) : NULL};
    memcpy(&wire->greeting, greeting, sizeof wire->greeting);
    bool known = wire->greeting.rank >= 0 && wire->greeting.rank < TT_MAX_RANKS;
    wire->rank = known ? (int)wire->greeting.rank : 0;
    if (!known || !tt_switchboard_deliver(wire))
        tt_wire_free(wire);
}

static void accepted(void *party, tt_socket *stream, const void *greeting)
{
    announce(party, stream, greeting, NULL);
}

static void mismatched(void *party, const char *message, const void *greeting)
{
    announce(party, NULL, greeting, message);
}

/* Only an active party dials, so the thread is there. */
static void dialled(void *context, const tt_dial_result *result)
{
    tt_wire *wire = context;
    wire->stream = result->stream;
    wire->verdict = result->verdict;
    wire->message = result->stream ? NULL : strdup(result->message);
    tt_switchboard_deliver(wire);
}

tutti_status tt_party_listen(tt_party *party, uint64_t name, int port, tt_contact *contact)
{
    const tt_credentials *credentials = &party->credentials;
    tt_service_options options = {.name = name,
                                  .secret = credentials->secret,
                                  .needs_key = credentials->needs_key,
                                  .tls = credentials->tls,
                                  .loopback_only = credentials->loopback_only,
                                  .port = port,
                                  .accepted = accepted,
                                  .mismatched = party->role->mismatched ? mismatched : NULL,
                                  .context = party};
    return tt_service_open(&options, &party->service, contact);
}

tt_wire *tt_wire_dial(tt_party *party, const tt_contact *contact, tt_greeting greeting,
                      int64_t timeout)
{
    tt_wire *wire = calloc(1, sizeof *wire);
    if (!wire) {
        tt_error_set_system("cannot allocate a connection");
        return NULL;
    }
    *wire = (tt_wire){.party = party, .dialled = true};
    tt_dial_options options = {.contact = *contact,
                               .secret = party->credentials.secret,
                               .tls = party->credentials.tls,
                               .loopback_only = party->credentials.loopback_only,
                               .patient = timeout == 0,
                               .timeout = timeout,
                               .greeting = &greeting,
                               .greeting_bytes = sizeof greeting,
                               .done = dialled,
                               .context = wire};
    if (tt_dial_start(&options, &wire->dial) != TUTTI_OK) {
        free(wire);
        return NULL;
    }
    enlist(&party->wires, wire);
    return wire;
}

tutti_status tt_party_report_starving(tt_party *party)
{
    party->starved = false;
    errno = ENOMEM;
    return TT_FAIL_SYSTEM("cannot allocate a message to or from another machine");
}

void tt_party_hang_up(tt_party *party, int64_t patience)
{
    int64_t deadline = tt_now() + patience;
    while (party->wires)
        tt_wire_close(party->wires);
    while (patience > 0 && tt_switchboard_is_closing(party) && tt_switchboard_wait(deadline))
        continue;
}

void tt_party_end(tt_party *party)
{
    tt_service_close(party->service);
    party->service = NULL;
    tt_party_hang_up(party, 0);
    tt_party_deactivate(party);
    for (tt_wire *wire = tt_switchboard_recall(party, NULL), *next; wire; wire = next) {
        next = wire->next_arrival;
        tt_wire_free(wire);
    }
    for (tt_wire *wire; (wire = party->held);) {
        party->held = wire->next;
        tt_wire_free(wire);
    }
}
