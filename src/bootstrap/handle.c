#include "bootstrap/handle.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/system.h"
#include "bootstrap/id.h"
#include "bootstrap/root/root.h"
#include "net/filter.h"
#include "net/key.h"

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

static tt_secret secret_of_grown(const tt_job *job, tt_bootstrap_id id)
{
    return tt_secret_derive(&job->secret, "grow", &id, sizeof id);
}

/* The id keeps as many of the root's addresses as fit. `job` is NULL for a random secret. */
static tutti_status create_id(const tt_job *job, tt_bootstrap_scope scope, tutti_id *id)
{
    bool loopback_only = scope != TT_SCOPE_NETWORK;
    tt_bootstrap_handle handle = {.loopback_only = loopback_only};
    TT_TRY(tt_random_fill(&handle.id, sizeof handle.id));
    if (job)
        handle.secret = secret_of_grown(job, handle.id);
    else
        TT_TRY(tt_secret_random(&handle.secret));
    if (scope != TT_SCOPE_SHM)
        TT_TRY(open_root_if_possible(&handle));
    tt_id_fields fields = {.id = handle.id, .loopback_only = loopback_only};
    if (!job)
        fields.secret = handle.secret;
    memcpy(fields.magic, TT_MAGIC_OF_ID, sizeof fields.magic);
    tt_contact_pack(&handle.root, fields.root, sizeof fields.root);
    memcpy(id, &fields, sizeof fields);
    TT_TRY(job ? tt_handle_from_job(job, id, &handle) : tt_handle_from_id(id, &handle));
    tt_root_bind(&handle);
    return TUTTI_OK;
}

tutti_status tt_id_create(tt_bootstrap_scope scope, tutti_id *id)
{
    return create_id(NULL, scope, id);
}

tutti_status tt_id_create_for_job(const tt_job *job, tt_bootstrap_scope scope, tutti_id *id)
{
    return create_id(job, scope, id);
}

uint64_t tt_machine_salt(void)
{
    const char *name = getenv("TUTTI_MACHINE");
    if (!name || name[strspn(name, " \t\r\n")] == '\0')
        return 0;
    uint64_t salt;
    memcpy(&salt, tt_secret_from_text(name).bytes, sizeof salt);
    return salt | 1;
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
    tt_id_fields fields;
    memcpy(&fields, id, sizeof fields);
    *handle = (tt_bootstrap_handle){.id = fields.id,
                                    .secret = fields.secret,
                                    .spare_ports = fields.spare_ports,
                                    .loopback_only = fields.loopback_only,
                                    .from_id = true};
    handle->job = (tt_job){fields.id, tt_secret_derive(&fields.secret, "job", NULL, 0),
                           fields.needs_key != 0};
    if (tt_id_is_of_job(id))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "the id is a running job's, so it is for tutti_join");
    if (memcmp(fields.magic, TT_MAGIC_OF_ID, sizeof fields.magic) != 0 ||
        fields.spare_ports > TT_MAX_SPARE_PORTS ||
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

tutti_status tt_handle_from_job(const tt_job *job, const tutti_id *id, tt_bootstrap_handle *handle)
{
    tt_id_fields fields;
    memcpy(&fields, id, sizeof fields);
    fields.secret = secret_of_grown(job, fields.id);
    fields.needs_key = job->needs_key;
    tutti_id whole;
    memcpy(&whole, &fields, sizeof whole);
    TT_TRY(tt_handle_from_id(&whole, handle));
    handle->job = *job;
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
    marked.bytes[offsetof(tt_id_fields, needs_key)] = 1;
    if (!tt_id_is_of_job(id)) {
        tt_bootstrap_handle handle;
        TT_TRY(tt_handle_from_id(&marked, &handle));
        tt_root_bind(&handle);
    }
    *id = marked;
    return TUTTI_OK;
}
