/* The user's key and TUTTI_SECRET in a meeting: when the key is read, and how ranks of one machine,
 * who prove nothing to each other, compare the variable. */
#include "base/log.h"
#include "bootstrap/root/marker.h"
#include "bootstrap/state.h"
#include "net/key.h"

void tt_secrets_notice_others(tt_attendance *self)
{
    if (!self->defers_check_in || !tt_markers_show_remote_ranks(self->handle.root.service))
        return;
    self->defers_check_in = false;
    self->expects_others = true;
    self->check_in_at = 0;
}

tutti_status tt_secrets_bind_key(tt_bootstrap_handle *handle)
{
    if (handle->secret_source != TT_SECRET_NEEDS_KEY)
        return TUTTI_OK;
    TT_TRY(tt_key_bind(&handle->secret));
    handle->secret_source = TT_SECRET_OF_KEY;
    return TUTTI_OK;
}

uint64_t tt_secrets_digest(const tt_bootstrap_handle *handle)
{
    uint64_t digest = 0;
    if (handle->secret_source == TT_SECRET_OF_VARIABLE)
        memcpy(&digest, tt_secret_derive(&handle->secret, "digest", NULL, 0).bytes, sizeof digest);
    return digest;
}

tutti_status tt_secrets_compare(tt_attendance *self)
{
    tt_bootstrap_header *header = self->header;
    uint64_t own = tt_secrets_digest(&self->handle);
    if (header->secret_digest == own)
        return TUTTI_OK;
    /* Relaxed: a lone flag. */
    atomic_store_explicit(&header->has_refused, 1, memory_order_relaxed);
    return TT_FAIL(TUTTI_ERR_MISMATCH,
                   "this rank's secret is not that of rank %d, which came first; TUTTI_SECRET is "
                   "%s here, and must be the same on all ranks",
                   self->rendezvous.segment->header->creator, own ? "set" : "not set");
}

void tt_secrets_warn_of_refusal(tt_attendance *self)
{
    /* Relaxed: a lone flag. */
    if (self->warned_of_refusal ||
        !atomic_load_explicit(&self->header->has_refused, memory_order_relaxed))
        return;
    tt_log(TT_LOG_WARN, self->params->rank,
           "turned away a process of this machine: its TUTTI_SECRET is another");
    self->warned_of_refusal = true;
}

tutti_status tt_secrets_offer_private_id(tt_attendance *self)
{
    tutti_id *id = &self->header->private_id;
    tt_bootstrap_handle handle;
    TT_TRY(tt_id_create(self->handle.loopback_only, id));
    TT_TRY(tt_handle_from_id(id, &handle));
    self->private_desk = tt_root_hold(&handle);
    return TUTTI_OK;
}
