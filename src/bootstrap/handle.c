#include "bootstrap/handle.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/system.h"
#include "bootstrap/root/root.h"
#include "net/filter.h"
#include "net/key.h"

static const char magic[8] = "tutti id";

typedef struct {
    char magic[8];
    tt_bootstrap_id id;
    tt_secret secret;
    uint8_t spare_ports;
    uint8_t loopback_only;
    uint8_t needs_key;
    unsigned char root[85];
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

static tutti_status open_root_if_possible(tt_bootstrap_handle *handle)
{
    tt_settings settings;
    TT_TRY(tt_settings_read(&settings));
    if (settings.transport == TT_TRANSPORT_SHM)
        return TUTTI_OK;
    tutti_status status = tt_root_open(handle, settings.tls);
    if (status == TUTTI_OK || settings.transport != TT_TRANSPORT_AUTO ||
        (status == TUTTI_ERR_ARGUMENT && !is_confined_to_loopback()))
        return status;
    tt_log(TT_LOG_INFO, -1, "this id serves one machine only: %s", tutti_last_error());
    return TUTTI_OK;
}

/* The id keeps as many of the root's addresses as fit. */
tutti_status tt_id_create(tt_bootstrap_scope scope, tutti_id *id)
{
    bool loopback_only = scope != TT_SCOPE_NETWORK;
    tt_bootstrap_handle handle = {.loopback_only = loopback_only};
    TT_TRY(tt_random_fill(&handle.id, sizeof handle.id));
    TT_TRY(tt_secret_random(&handle.secret));
    if (scope != TT_SCOPE_SHM)
        TT_TRY(open_root_if_possible(&handle));
    id_fields fields = {.id = handle.id, .secret = handle.secret, .loopback_only = loopback_only};
    memcpy(fields.magic, magic, sizeof magic);
    tt_contact_pack(&handle.root, fields.root, sizeof fields.root);
    memcpy(id, &fields, sizeof fields);
    TT_TRY(tt_handle_from_id(id, &handle));
    tt_root_bind(&handle);
    return TUTTI_OK;
}

void tt_handle_require_key(tt_bootstrap_handle *handle, const tt_secret *job)
{
    tt_secret user;
    bool is_set = tt_secret_from_environment(&user);
    handle->secret = is_set ? tt_secret_bind(job, &user) : *job;
    handle->secret_source = is_set ? TT_SECRET_OF_VARIABLE : TT_SECRET_NEEDS_KEY;
}

void tt_handle_describe_denial(const tt_bootstrap_handle *handle, tt_text *text)
{
    char path[PATH_MAX];
    if (handle->secret_source == TT_SECRET_OF_KEY && tt_key_path(path) == TUTTI_OK)
        tt_text_add(text,
                    "its key is not the job's; set TUTTI_SECRET to one long random text on all "
                    "ranks, or copy the file %.300s from the job's first machine to the others",
                    path);
    else
        tt_text_add(text,
                    "its secret is not the job's; TUTTI_SECRET is %s here, and must be the same "
                    "on all ranks%s",
                    handle->secret_source == TT_SECRET_OF_VARIABLE ? "set" : "not set",
                    handle->from_id ? " and in the process that made the id" : "");
}

tutti_status tt_handle_from_id(const tutti_id *id, tt_bootstrap_handle *handle)
{
    id_fields fields;
    memcpy(&fields, id, sizeof fields);
    *handle = (tt_bootstrap_handle){.id = fields.id,
                                    .secret = fields.secret,
                                    .spare_ports = fields.spare_ports,
                                    .loopback_only = fields.loopback_only,
                                    .from_id = true};
    if (memcmp(fields.magic, magic, sizeof magic) != 0 || fields.spare_ports > TT_MAX_SPARE_PORTS ||
        !tt_contact_unpack(fields.root, sizeof fields.root, &handle->root))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "the id did not come from tutti_id_create, or was damaged on its way");
    if (fields.needs_key || tt_secret_from_environment(&(tt_secret){{0}})) {
        /* The secret covers the addresses, so that nobody can substitute a relay for the root. It
         * does not cover the flag, which makes no difference with TUTTI_SECRET. */
        fields.needs_key = 0;
        tt_secret job = tt_secret_derive(&fields.secret, "id", &fields, sizeof fields);
        tt_handle_require_key(handle, &job);
    }
    return TUTTI_OK;
}

tutti_status tutti_id_create(tutti_id *id)
{
    if (!id)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_id_create: id is NULL");
    return tt_id_create(TT_SCOPE_NETWORK, id);
}

tutti_status tutti_id_require_key(tutti_id *id)
{
    if (!id)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_id_require_key: id is NULL");
    tutti_id marked = *id;
    marked.bytes[offsetof(id_fields, needs_key)] = 1;
    tt_bootstrap_handle handle;
    TT_TRY(tt_handle_from_id(&marked, &handle));
    tt_root_bind(&handle);
    *id = marked;
    return TUTTI_OK;
}
