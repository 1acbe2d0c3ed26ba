/* Bootstrap handles for launchers that cannot pass data between ranks: every rank derives the same
 * handle from the job's name. */
#include <string.h>
#include <unistd.h>

#include "bootstrap/launch/launcher.h"

/* Only the secret and the salt depend on TUTTI_SECRET, so that a rank with the wrong one still
 * finds the bootstrap root, and gets a clear error. */
static tt_bootstrap_handle derive(const tt_launch *launch, const char *job, const char *host,
                                  tt_bootstrap_scope scope)
{
    tt_secret name = tt_secret_from_text(job);
    const uint64_t *call = &launch->earlier_calls;
    tt_bootstrap_handle handle = {.id = {tt_secret_digest(&name, "id high", call, sizeof *call),
                                         tt_secret_digest(&name, "id low", call, sizeof *call)},
                                  .loopback_only = scope != TT_SCOPE_NETWORK};
    tt_handle_require_key(&handle, &name);
    /* With the host, since jobs of one name may have ranks on one machine. */
    handle.job = (tt_job){handle.id, tt_secret_derive(&name, "job", host, strlen(host)), true};
    handle.local_salt = tt_secret_digest(&handle.secret, "salt", host, strlen(host)) + geteuid();
    if (scope == TT_SCOPE_SHM)
        return handle;
    handle.spare_ports = TT_MAX_SPARE_PORTS;
    handle.root.service = tt_secret_digest(&name, "root", call, sizeof *call) | 1;
    handle.root.port = tt_derived_port(tt_secret_digest(&name, "port", NULL, 0));
    return handle;
}

void tt_derive_local_handle(const tt_launch *launch, const char *job, tt_bootstrap_args *args)
{
    args->handle = derive(launch, job, "", TT_SCOPE_SHM);
}

void tt_derive_job(const tt_launch *launch, const tt_job_address *address,
                   tt_job_location *location)
{
    *location = (tt_job_location){derive(launch, address->job, address->host, TT_SCOPE_SHM).job};
    memcpy(location->host, address->host, TT_HOST_BYTES);
}

tutti_status tt_derive_network_handle(const tt_launch *launch, const tt_job_address *address,
                                      tt_bootstrap_args *args)
{
    tt_bootstrap_scope scope = args->size == 1
                                   ? TT_SCOPE_SHM
                                   : tt_bootstrap_scope_of(launch->settings, address->one_machine);
    args->handle = derive(launch, address->job, address->host, scope);
    if (scope == TT_SCOPE_SHM)
        return TUTTI_OK;
    tt_bootstrap_handle handle = args->handle;
    handle.opens_root = address->starts_root;
    return tt_handle_thread_resolve(&handle,
                                    scope == TT_SCOPE_LOOPBACK ? "localhost" : address->host,
                                    address->host_variable, args->rank, &args->source);
}
