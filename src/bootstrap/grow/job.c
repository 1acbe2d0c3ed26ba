#include "bootstrap/grow/job.h"

#include <unistd.h>

#include "base/system.h"
#include "bootstrap/id.h"
#include "net/interface.h"

tutti_status tt_job_create(tt_job *job)
{
    *job = (tt_job){0};
    TT_TRY(tt_random_fill(&job->name, sizeof job->name));
    return tt_secret_random(&job->secret);
}

tutti_status tt_job_from_id(const tutti_id *id, tt_job_location *location)
{
    *location = (tt_job_location){0};
    if (!tt_id_is_of_job(id)) {
        tt_bootstrap_handle handle;
        TT_TRY(tt_handle_from_id(id, &handle));
        location->job = handle.job;
        location->contact = handle.root;
        return TUTTI_OK;
    }
    tt_id_fields fields;
    memcpy(&fields, id, sizeof fields);
    location->job = (tt_job){fields.id, fields.secret, fields.needs_key != 0};
    return tt_contact_unpack(fields.root, sizeof fields.root, &location->contact)
               ? TUTTI_OK
               : TT_FAIL(TUTTI_ERR_ARGUMENT, "the job's id was damaged on its way");
}

void tt_job_to_id(const tt_job *job, tutti_id *id)
{
    tt_contact contact = {0};
    tt_interfaces interfaces;
    if (tt_interfaces_select(false, NULL, &interfaces) == TUTTI_OK) {
        contact = tt_job_contact(job);
        tt_contact_set_addresses(&contact, &interfaces);
    }
    tt_id_fields fields = {.id = job->name, .secret = job->secret, .needs_key = job->needs_key};
    memcpy(fields.magic, TT_MAGIC_OF_JOB, sizeof fields.magic);
    tt_contact_pack(&contact, fields.root, sizeof fields.root);
    memcpy(id, &fields, sizeof fields);
}

tt_bootstrap_handle tt_job_secret(const tt_job *job)
{
    tt_secret secret = tt_secret_derive(&job->secret, "admission", &job->name, sizeof job->name);
    tt_bootstrap_handle handle = {.secret = secret};
    if (job->needs_key || tt_secret_from_environment(&(tt_secret){{0}}))
        tt_handle_require_key(&handle, &secret);
    return handle;
}

/* One-way, since others can list a machine's sockets. */
static uint64_t public_name(const tt_job *job, const char *label)
{
    return tt_secret_digest(&job->secret, label, &job->name, sizeof job->name);
}

tt_contact tt_job_contact(const tt_job *job)
{
    return (tt_contact){.service = public_name(job, "service") | 1,
                        .port = tt_derived_port(public_name(job, "port"))};
}

/* Two users' jobs may have one name. */
tt_unix_address tt_job_marker(const tt_job *job)
{
    return tt_unix_address_of("waiting", public_name(job, "socket"), geteuid());
}

tt_unix_address tt_job_newcomer_socket(const tt_job *job, int index)
{
    return tt_unix_address_of("newcomer", public_name(job, "socket"),
                              (uint64_t)index << 32 | geteuid());
}
