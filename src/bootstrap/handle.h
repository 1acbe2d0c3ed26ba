/* A bootstrap handle is all that a rank needs to find the others. It comes from a tutti_id or from
 * a launcher. */
#ifndef TT_BOOTSTRAP_HANDLE_H
#define TT_BOOTSTRAP_HANDLE_H

#include "base/settings.h"
#include "base/text.h"
#include "control/conn.h"
#include "net/contact.h"
#include "net/secret.h"

/* Names one communicator's bootstrap. */
typedef struct {
    uint64_t high;
    uint64_t low;
} tt_bootstrap_id;

typedef enum {
    TT_SECRET_OF_ID,       /* random, and as private as the id */
    TT_SECRET_OF_VARIABLE, /* bound to TUTTI_SECRET */
    TT_SECRET_NEEDS_KEY,   /* may be public, so it must be bound to the key before use */
    TT_SECRET_OF_KEY
} tt_secret_source;

/* What a newcomer needs to join a communicator, or any that is shrunk or grown from it. */
typedef struct {
    tt_bootstrap_id name;
    tt_secret secret; /* not yet bound to TUTTI_SECRET or the key */
    bool needs_key;
} tt_job;

typedef struct {
    tt_bootstrap_id id; /* one root serves any number of ids */
    /* Separates jobs with equal ids on one machine. Machines need not agree on it. */
    uint64_t local_salt;
    tt_secret secret;
    tt_secret_source secret_source;
    tt_contact root;     /* with port 0, all ranks must be on one machine */
    uint8_t spare_ports; /* the root may be at any of this many ports after its own instead */
    bool opens_root;     /* this rank runs the root, at that port and service name */
    bool loopback_only;  /* nothing listens beyond loopback */
    bool from_id;        /* and not from a job's name */
    bool spans_machines; /* known beforehand, so no rank waits to see whether all are local */
    tt_job job;          /* zeros if nothing names it */
} tt_bootstrap_handle;

#define TT_MAX_SPARE_PORTS 3
#define TT_HOST_BYTES 256

/* A port that all can derive. It and its spares are below those that the kernel hands out,
 * Kubernetes' node ports and PyTorch's defaults. */
static inline uint16_t tt_derived_port(uint64_t digest)
{
    return (uint16_t)(20000 + digest % (9000 - TT_MAX_SPARE_PORTS));
}

/* 0 without TUTTI_MACHINE. */
uint64_t tt_machine_salt(void);

static inline tt_credentials tt_handle_credentials(const tt_bootstrap_handle *handle, bool tls)
{
    return (tt_credentials){handle->secret, handle->secret_source == TT_SECRET_NEEDS_KEY,
                            handle->loopback_only, tls};
}

/* Sets the secret to `job`, which may be public, bound to TUTTI_SECRET or else to the key. */
void tt_handle_require_key(tt_bootstrap_handle *handle, const tt_secret *job);

/* Appends what to do about a root that denies the handle's secret. */
void tt_handle_describe_denial(const tt_bootstrap_handle *handle, tt_text *text);

/* What the ranks need to bootstrap, from least to most. */
typedef enum {
    TT_SCOPE_SHM,      /* they all share memory, and need no network */
    TT_SCOPE_LOOPBACK, /* they are on one machine, but asked for a network */
    TT_SCOPE_NETWORK
} tt_bootstrap_scope;

/* A random id. Beyond TT_SCOPE_SHM it has a root, which this process runs until one of its own
 * ranks has finished init with it. */
tutti_status tt_id_create(tt_bootstrap_scope scope, tutti_id *id);

/* The same, for a grown communicator. The id has no secret in it, so it may cross the network;
 * tt_handle_from_job derives that from the job's. */
tutti_status tt_id_create_for_job(const tt_job *job, tt_bootstrap_scope scope, tutti_id *id);
tutti_status tt_handle_from_job(const tt_job *job, const tutti_id *id, tt_bootstrap_handle *handle);

/* Applies TUTTI_SECRET, which is never part of an id. */
tutti_status tt_handle_from_id(const tutti_id *id, tt_bootstrap_handle *handle);

typedef struct tt_handle_thread tt_handle_thread;

/* What a rank starts from. */
typedef struct {
    int rank;
    int size;
    tt_bootstrap_handle handle; /* unless there is a source; one rank alone needs neither */
    tt_handle_thread *source;   /* of a handle that has yet to arrive, or NULL */
    bool from_tutti_run;        /* this is tutti_init under `tutti run` */
} tt_bootstrap_args;

#endif
