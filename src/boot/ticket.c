#include "boot/ticket.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/system.h"
#include "boot/desk/desk.h"
#include "net/filter.h"

static const char magic[8] = "tutti id";

typedef struct {
    char magic[8];
    tt_venue venue;
    tt_secret secret;
    uint8_t spare_ports;
    uint8_t loopback_only;
    uint8_t secret_is_guessable;
    unsigned char desk[85];
} id_fields;

_Static_assert(sizeof(id_fields) == sizeof(tutti_id), "an id is its fields");

/* Such a job needs no network, and loopback may well be down. */
static bool is_confined_to_loopback(void)
{
    const char *interfaces = getenv("TUTTI_IFACE");
    tt_filter filter;
    return interfaces && tt_filter_parse(interfaces, &filter) == TUTTI_OK &&
           tt_filter_is_loopback(&filter);
}

tutti_status tt_ticket_create(bool loopback_only, tt_ticket *ticket)
{
    *ticket = (tt_ticket){.loopback_only = loopback_only};
    TT_TRY(tt_random_fill(&ticket->venue, sizeof ticket->venue));
    TT_TRY(tt_secret_random(&ticket->secret));
    tt_settings settings;
    TT_TRY(tt_settings_read(&settings));
    if (settings.transport == TT_TRANSPORT_SHM)
        return TUTTI_OK;
    tutti_status status = tt_desk_open(ticket, settings.tls);
    if (status == TUTTI_OK || settings.transport != TT_TRANSPORT_AUTO ||
        (status == TUTTI_ERR_ARGUMENT && !is_confined_to_loopback()))
        return status;
    tt_log(TT_LOG_INFO, -1, "this id serves one machine only: %s", tutti_last_error());
    return TUTTI_OK;
}

void tt_ticket_to_id(const tt_ticket *ticket, tutti_id *id)
{
    id_fields fields = {.venue = ticket->venue,
                        .secret = ticket->secret,
                        .spare_ports = ticket->spare_ports,
                        .loopback_only = ticket->loopback_only,
                        .secret_is_guessable = ticket->secret_is_guessable};
    memcpy(fields.magic, magic, sizeof magic);
    tt_contact_pack(&ticket->desk, fields.desk, sizeof fields.desk);
    memcpy(id, &fields, sizeof fields);
}

tutti_status tt_ticket_from_id(const tutti_id *id, tt_ticket *ticket)
{
    id_fields fields;
    memcpy(&fields, id, sizeof fields);
    *ticket = (tt_ticket){.venue = fields.venue,
                          .secret = fields.secret,
                          .spare_ports = fields.spare_ports,
                          .loopback_only = fields.loopback_only,
                          .secret_is_guessable = fields.secret_is_guessable};
    if (memcmp(fields.magic, magic, sizeof magic) != 0 || fields.spare_ports > TT_MAX_SPARE_PORTS ||
        !tt_contact_unpack(fields.desk, sizeof fields.desk, &ticket->desk))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "the id did not come from tutti_id_create, or was damaged on its way");
    return TUTTI_OK;
}

tutti_status tutti_id_create(tutti_id *id)
{
    if (!id)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_id_create: id is NULL");
    tt_ticket ticket;
    TT_TRY(tt_ticket_create(false, &ticket));
    tt_ticket_to_id(&ticket, id);
    return TUTTI_OK;
}
