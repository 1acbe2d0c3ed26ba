/* Tutti: collective communication over host and GPU memory. SPDX-License-Identifier: MIT
 *
 * Rules that hold for every operation:
 *
 * - `stream` is a CUDA stream (0 included): the buffers are visible to the GPU and the call returns
 *   once enqueued. Or it is TUTTI_HOST: the buffers are host memory and the call, or its outermost
 *   group, returns when done.
 * - One thread at a time issues a communicator's calls, and they run in issue order.
 * - All ranks make the same collective calls in the same order. Counts are in elements.
 * - Buffers need no alignment. They are either apart or in place as each function describes.
 * - TUTTI_ERR_ARGUMENT and TUTTI_ERR_UNSUPPORTED send nothing and leave the communicator usable.
 *   Any other error is sticky: shrink the communicator or destroy it.
 * - A collective that is empty or refused waits for nobody, but counts as a call: unless all ranks
 *   leave that call out, they get TUTTI_ERR_MISMATCH.
 */
#ifndef TUTTI_H
#define TUTTI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TUTTI_VERSION_MAJOR 0
#define TUTTI_VERSION_MINOR 2
#define TUTTI_VERSION_PATCH 0
#define TUTTI_VERSION                                                                              \
    (TUTTI_VERSION_MAJOR * 10000 + TUTTI_VERSION_MINOR * 100 + TUTTI_VERSION_PATCH)

typedef enum tutti_status {
    TUTTI_OK = 0,
    TUTTI_IN_PROGRESS = 1,
    TUTTI_ERR_ARGUMENT = 2,   /* a bad argument or setting */
    TUTTI_ERR_MISMATCH = 3,   /* the ranks' calls or settings disagree */
    TUTTI_ERR_PEER_LOST = 4,  /* a rank died, stopped responding or left too early */
    TUTTI_ERR_TIMEOUT = 5,    /* a live rank did not make its call in time */
    TUTTI_ERR_ABORTED = 6,    /* some rank called tutti_abort or tutti_shrink */
    TUTTI_ERR_SYSTEM = 7,     /* the operating system refused a resource */
    TUTTI_ERR_DEVICE = 8,     /* the GPU or its driver is missing or failed */
    TUTTI_ERR_UNSUPPORTED = 9 /* valid, but beyond this build or a stated limit */
} tutti_status;

typedef enum tutti_dtype {
    TUTTI_I8 = 0,
    TUTTI_U8 = 1,
    TUTTI_I16 = 2,
    TUTTI_U16 = 3,
    TUTTI_I32 = 4,
    TUTTI_U32 = 5,
    TUTTI_I64 = 6,
    TUTTI_U64 = 7,
    TUTTI_F16 = 8,
    TUTTI_BF16 = 9,
    TUTTI_F32 = 10,
    TUTTI_F64 = 11,
    TUTTI_F8E4M3 = 12,
    TUTTI_F8E5M2 = 13
} tutti_dtype;

typedef enum tutti_op {
    TUTTI_SUM = 0,
    TUTTI_PROD = 1,
    TUTTI_MIN = 2,
    TUTTI_MAX = 3,
    TUTTI_AVG = 4,  /* of integers: the true mean, rounded toward zero */
    TUTTI_BAND = 5, /* the bitwise operators take integers only */
    TUTTI_BOR = 6,
    TUTTI_BXOR = 7,
    TUTTI_WRAPPING_AVG = 8, /* integers only: divides a sum that wraps, as NCCL's average does */
    TUTTI_OP_LIMIT = 0x7fffffff /* not an operator: keeps created ones in the enum's range */
} tutti_op;

typedef enum tutti_memory { TUTTI_MEMORY_HOST = 0, TUTTI_MEMORY_GPU = 1 } tutti_memory;

typedef struct tutti_comm tutti_comm;
typedef struct tutti_request tutti_request;

/* Identifies one new communicator. It is plain bytes, to be sent by any means. Keep it secret, or
 * else see tutti_id_require_key. */
typedef struct tutti_id {
    unsigned char bytes[128];
} tutti_id;

#define TUTTI_HOST ((void *)-1)

/* The GPU that is current in the calling thread at init, or failing that at the first GPU call. */
#define TUTTI_DEVICE_CURRENT (-1)

#define TUTTI_MAX_NAME 255 /* bytes in a communicator's name, without the closing zero */

/* Start from TUTTI_CONFIG_INIT. In every field after `device`, zero asks for the default. */
typedef struct tutti_config {
    size_t size;         /* sizeof(tutti_config), so that the struct can grow */
    int device;          /* a CUDA device index, or TUTTI_DEVICE_CURRENT */
    int max_blocks;      /* the most thread blocks that one of this rank's kernels may use */
    double timeout;      /* seconds to wait for a live rank; overrides TUTTI_TIMEOUT */
    double peer_timeout; /* seconds until a silent rank is lost; overrides TUTTI_PEER_TIMEOUT */
    int nonblocking;     /* init returns TUTTI_IN_PROGRESS at once; follow it with tutti_poll */
    int reserved;        /* must be zero */
    const char *name;    /* as for tutti_set_name, so that a hung or failed init shows it too */
} tutti_config;

#define TUTTI_CONFIG_INIT                                                                          \
    {                                                                                              \
        sizeof(tutti_config), TUTTI_DEVICE_CURRENT, 0, 0.0, 0.0, 0, 0, NULL                        \
    }

/* ---- Communicators ---- */

/* Joins the job that mpirun, srun, torchrun or `tutti run` started, or makes a communicator of one
 * rank if there is none. Each call joins a new communicator, so all ranks make the same number of
 * calls. Until it is ready, make no MPI call: MPI may share the channel to the launcher. */
tutti_status tutti_init(tutti_comm **comm, const tutti_config *config);

/* The launcher that tutti_init would use, such as "srun", or NULL. It stores the job's size and
 * this process's number on its machine, by which to choose a GPU: each -1 if the launcher does not
 * tell, and 1 and 0 without a launcher. Either pointer may be NULL. */
const char *tutti_launcher(int *size, int *local_rank);

/* Creates a new id. Any process may do so, and it need not become a rank. But ranks on several
 * machines bootstrap through a port of this process, so it must then live until they have
 * joined. */
tutti_status tutti_id_create(tutti_id *id);

/* For an id that is sent where others can read or replace it. Its creator calls this before sending
 * it, and every rank before init. Ranks on several machines must then also prove that they have the
 * user's key (a file that init creates when first needed), or TUTTI_SECRET if set. */
tutti_status tutti_id_require_key(tutti_id *id);

/* Joins `size` threads or processes that pass the same id, in any order. `config` may be NULL.
 * *comm is stored before the wait, so that another thread can abort it. After an error *comm is
 * NULL, or a handle that must still be destroyed. In a group, the wait moves to the group's end. */
tutti_status tutti_init_rank(tutti_comm **comm, const tutti_id *id, int rank, int size,
                             const tutti_config *config);

/* Stores the `bytes` that rank r passes as `in` at out + r * bytes, for every r. Returns NULL, or
 * the reason why it failed. The data includes an id, so the channel must be private. */
typedef const char *tutti_allgather_fn(void *context, const void *in, void *out, size_t bytes);

/* Joins ranks that already have an all-gather, such as a tracker's or a key-value store's. Each
 * rank calls it the same number of times, in this thread and before this function returns. A rank
 * that cannot start, say for a bad config, fails the others too. Otherwise as tutti_init_rank. */
tutti_status tutti_init_with(tutti_comm **comm, tutti_allgather_fn *allgather, void *context,
                             int rank, int size, const tutti_config *config);

#define TUTTI_NO_COLOR (-1)

/* Collective. Ranks of one colour form a new communicator, ordered by key and then by rank;
 * TUTTI_NO_COLOR gives NULL. A NULL config inherits the parent's, without its name. May be
 * grouped. */
tutti_status tutti_split(tutti_comm *comm, int color, int key, tutti_comm **part,
                         const tutti_config *config);

/* Called by every rank that is to go on. They agree on the members, which keep their order: lost
 * ranks, and ranks that any caller excludes, are left out. `comm` can then only be destroyed. */
tutti_status tutti_shrink(tutti_comm *comm, const int *exclude, int count, tutti_comm **survivors);

/* Collective, and not for groups. Admits the processes that wait in tutti_join, up to `max_size`
 * ranks in all (0 for no limit). If there are none, or one fails meanwhile, *grown is NULL and
 * `comm` goes on. Otherwise the newcomers follow the members, which keep their ranks, and `comm`
 * can only be destroyed. After an error, shrink `comm`: if others did grow, that gives their
 * communicator. On one machine, a call that admits nobody waits for nobody; across machines it is a
 * small host collective. */
tutti_status tutti_grow(tutti_comm *comm, int max_size, tutti_comm **grown);

/* Waits until a running job admits this process with tutti_grow. `id` is the one that the job began
 * with, or one from tutti_job_id; or NULL for the job that the environment names. With
 * TUTTI_JOIN=1, tutti_init does this. Until then the rank and size are -1. Otherwise as
 * tutti_init_rank. */
tutti_status tutti_join(tutti_comm **comm, const tutti_id *id, const tutti_config *config);

/* An id for tutti_join, however the job began. It lasts through shrinks and grows, and leads to
 * this rank's machine for as long as any rank runs there. It is as secret as the job's first id. */
tutti_status tutti_job_id(tutti_comm *comm, tutti_id *id);

/* The rank that `rank` had in the communicator that this one was split, shrunk or grown from; else,
 * as for a newcomer, -1. */
int tutti_parent_rank(const tutti_comm *comm, int rank);

/* After a shrink or a grow, how many of the parent's collectives all members had completed. */
uint64_t tutti_parent_calls(const tutti_comm *comm);

/* Any thread. TUTTI_OK, TUTTI_IN_PROGRESS while init or issued work runs, or the sticky error. */
tutti_status tutti_poll(tutti_comm *comm);

/* Waits for init and for all issued work, or for their failure. */
tutti_status tutti_sync(tutti_comm *comm);

/* Any thread. Ends every rank's waits with TUTTI_ERR_ABORTED and unblocks this rank's GPU streams.
 * It needs no peer. The handle lives until tutti_destroy. */
tutti_status tutti_abort(tutti_comm *comm);

/* Waits for this rank's issued work, unless it failed, and frees the handle. NULL is allowed. If
 * GPU calls were cut short by an error that no call has returned yet, it returns that. */
tutti_status tutti_destroy(tutti_comm *comm);

/* Each gives -1 for NULL. The local rank counts among the ranks on this machine. */
int tutti_rank(const tutti_comm *comm);
int tutti_size(const tutti_comm *comm);
int tutti_local_rank(const tutti_comm *comm);

/* Any thread. Sets how long this rank waits for a live rank, in calls in progress and in later
 * ones; other ranks keep their own limits. As in TUTTI_TIMEOUT, 0 is no limit, and so is INFINITY.
 * A shrink, and a split without a config, inherit it. */
tutti_status tutti_set_timeout(tutti_comm *comm, double seconds);

/* That limit in seconds, 0 if there is none, or -1 for NULL. */
double tutti_timeout(const tutti_comm *comm);

/* Any thread. Names the communicator in this rank's errors, log, trace and status; NULL or ""
 * removes the name. Control characters, and bytes that are not UTF-8, become '?'. A shrink inherits
 * the name, and a split does not. */
tutti_status tutti_set_name(tutti_comm *comm, const char *name);

/* Any thread. Writes the name as snprintf would. */
size_t tutti_name(const tutti_comm *comm, char *text, size_t capacity);

/* The UUID of a rank's GPU. TUTTI_ERR_DEVICE if that rank has not chosen one. */
tutti_status tutti_device_uuid(const tutti_comm *comm, int rank, unsigned char uuid[16]);

/* TUTTI_OK if GPU buffers work in this process; otherwise tutti_last_error says why not. */
tutti_status tutti_gpu_support(void);

/* ---- Collectives ---- */

/* In place: in == out. */
tutti_status tutti_allreduce(tutti_comm *comm, const void *in, void *out, size_t count,
                             tutti_dtype type, tutti_op op, void *stream);

/* Only the root uses `out`. In place: in == out. */
tutti_status tutti_reduce(tutti_comm *comm, const void *in, void *out, size_t count,
                          tutti_dtype type, tutti_op op, int root, void *stream);

/* In place: out == in + rank * count_per_rank. */
tutti_status tutti_reduce_scatter(tutti_comm *comm, const void *in, void *out,
                                  size_t count_per_rank, tutti_dtype type, tutti_op op,
                                  void *stream);

/* Prefix reductions. Rank r gets the bits that tutti_allreduce would give on ranks 0 to r alone; or
 * from tutti_exscan on ranks 0 to r - 1, where rank 0 does not use `out`. In place: in == out. */
tutti_status tutti_scan(tutti_comm *comm, const void *in, void *out, size_t count, tutti_dtype type,
                        tutti_op op, void *stream);
tutti_status tutti_exscan(tutti_comm *comm, const void *in, void *out, size_t count,
                          tutti_dtype type, tutti_op op, void *stream);

/* In place: in == out + rank * count_per_rank. */
tutti_status tutti_allgather(tutti_comm *comm, const void *in, void *out, size_t count_per_rank,
                             tutti_dtype type, void *stream);

/* In place: in == out. */
tutti_status tutti_alltoall(tutti_comm *comm, const void *in, void *out, size_t count_per_rank,
                            tutti_dtype type, void *stream);

/* Only the root uses `in`. In place: in == out. */
tutti_status tutti_broadcast(tutti_comm *comm, const void *in, void *out, size_t count,
                             tutti_dtype type, int root, void *stream);

/* Only the root uses `out`. In place: in == out + root * count_per_rank. */
tutti_status tutti_gather(tutti_comm *comm, const void *in, void *out, size_t count_per_rank,
                          tutti_dtype type, int root, void *stream);

/* Only the root uses `in`. In place: out == in + root * count_per_rank. */
tutti_status tutti_scatter(tutti_comm *comm, const void *in, void *out, size_t count_per_rank,
                           tutti_dtype type, int root, void *stream);

tutti_status tutti_barrier(tutti_comm *comm, void *stream);

/* In the variable-size forms, counts and offsets are host arrays with one entry per rank, in
 * elements, and are copied by the call. NULL offsets put the parts one after another. */

/* Rank r gives counts[r] elements. In place: in == out + offsets[rank]. */
tutti_status tutti_allgatherv(tutti_comm *comm, const void *in, void *out, const size_t *counts,
                              const size_t *offsets, tutti_dtype type, void *stream);

/* Each rank gives `count` elements. Only the root uses `out`, `counts` and `offsets`. In place:
 * in == out + offsets[root]. */
tutti_status tutti_gatherv(tutti_comm *comm, const void *in, size_t count, void *out,
                           const size_t *counts, const size_t *offsets, tutti_dtype type, int root,
                           void *stream);

/* Each rank gets `count` elements. Only the root uses `in`, `counts` and `offsets`. In place:
 * out == in + offsets[root]. */
tutti_status tutti_scatterv(tutti_comm *comm, const void *in, const size_t *counts,
                            const size_t *offsets, void *out, size_t count, tutti_dtype type,
                            int root, void *stream);

/* Rank r gets counts[r] elements. In place: out == in + offsets[rank]. */
tutti_status tutti_reduce_scatterv(tutti_comm *comm, const void *in, void *out,
                                   const size_t *counts, const size_t *offsets, tutti_dtype type,
                                   tutti_op op, void *stream);

/* In place: in == out, with the same counts and offsets on both sides. */
tutti_status tutti_alltoallv(tutti_comm *comm, const void *in, const size_t *in_counts,
                             const size_t *in_offsets, void *out, const size_t *out_counts,
                             const size_t *out_offsets, tutti_dtype type, void *stream);

/* An all-gather in which each rank knows only its own count. Fills the host array `counts` and sets
 * *out to the parts in rank order, in memory for tutti_free (NULL if all are empty). It waits on
 * the host for the counts, so it cannot be grouped or captured in a graph. */
tutti_status tutti_allgather_alloc(tutti_comm *comm, const void *in, size_t count, void **out,
                                   size_t *counts, tutti_dtype type, void *stream);

typedef struct tutti_tensor {
    const void *in; /* NULL if the tensor is absent, as it must then be on every rank */
    void *out;
    size_t count;
    tutti_dtype type;
} tutti_tensor;

/* All-reduces each tensor that is present, as one group. One that is listed twice is reduced once;
 * otherwise no output may overlap another tensor. */
tutti_status tutti_allreduce_list(tutti_comm *comm, const tutti_tensor *tensors, size_t count,
                                  tutti_op op, void *stream);

/* Counts a collective that the caller itself refuses or leaves out, as an empty one counts.
 * `operation` names it in messages: a function's name without "tutti_", or NULL. */
tutti_status tutti_skip(tutti_comm *comm, const char *operation);

/* Declares the type and shape of the next operation on `comm`, which may be a send or a receive.
 * Ranks that declare different ones get TUTTI_ERR_MISMATCH; the check sends no extra message.
 * `type` is any name, or NULL to match all. A shape of fewer than 2 dimensions matches all, as does
 * a call that is not described. Before tutti_allreduce_list, call it once for each entry, in
 * order. */
tutti_status tutti_describe(tutti_comm *comm, const char *type, const size_t *shape,
                            int dimensions);

/* An operator that multiplies this rank's input by `scalar`, one value of `type`, and sums. A host
 * scalar is read now; a GPU scalar is read when each call runs, and serves GPU calls only. */
tutti_status tutti_op_create_premul_sum(tutti_op *op, const void *scalar, tutti_dtype type,
                                        tutti_memory where);

/* Calls that were already made with the operator, in an open group too, are unaffected. */
tutti_status tutti_op_destroy(tutti_op op);

/* ---- Sums over terms ----
 *
 * Rank r gives terms[r] vectors, perhaps none, which are numbered in rank order. The result has the
 * bits that tutti_allreduce would give on as many ranks as there are terms, however the ranks share
 * them and whatever TUTTI_ORDER says. An average divides by the number of terms, and a
 * pre-multiplied sum multiplies each term by its rank's scalar.
 *
 * `terms` is the same on all ranks, and adds up to between 1 and TUTTI_MAX_TERMS. It and `in`, with
 * an address for each of this rank's terms, are host arrays and are copied by the call. Terms may
 * overlap each other. */

#define TUTTI_MAX_TERMS 65536

/* In place: out == in[i], for any i. */
tutti_status tutti_allreduce_terms(tutti_comm *comm, const void *const *in, const size_t *terms,
                                   void *out, size_t count, tutti_dtype type, tutti_op op,
                                   void *stream);

/* Each term has a part for each rank. In place: out == in[i] + rank * count_per_rank, for any i. */
tutti_status tutti_reduce_scatter_terms(tutti_comm *comm, const void *const *in,
                                        const size_t *terms, void *out, size_t count_per_rank,
                                        tutti_dtype type, tutti_op op, void *stream);

/* Takes this rank's terms one at a time, and keeps a number of partial sums that is logarithmic in
 * theirs. One thread at a time uses it. On a GPU, its calls are ordered by their streams alone,
 * like any other use of a buffer. */
typedef struct tutti_accumulator tutti_accumulator;

/* For terms of `count` elements. A created operator may be destroyed at once, but a scalar on the
 * GPU must keep its value from a sum's first term to its collective. */
tutti_status tutti_accumulator_create(tutti_accumulator **acc, size_t count, tutti_dtype type,
                                      tutti_op op, tutti_memory where);

/* Starts a sum, and drops any earlier one. It is local, and allocates only what no earlier sum has.
 * `comm` must exist while terms are added and for the collective. Not in a group, nor while a
 * request of another communicator has the last sum's collective. */
tutti_status tutti_accumulator_begin(tutti_accumulator *acc, tutti_comm *comm, const size_t *terms);

/* Takes this rank's next term. It is local, and `in` may be reused once it returns, or on a GPU in
 * stream order. Not in a group. */
tutti_status tutti_accumulator_add(tutti_accumulator *acc, const void *in, void *stream);

/* Once all of this rank's terms are added: tutti_allreduce_terms of them, which other ranks may
 * call instead. It leaves the accumulator as it is. */
tutti_status tutti_accumulator_allreduce(tutti_accumulator *acc, void *out, void *stream);

/* Likewise for tutti_reduce_scatter_terms. The number of ranks must divide `count`. */
tutti_status tutti_accumulator_reduce_scatter(tutti_accumulator *acc, void *out, void *stream);

/* No issued call or graph may still use it. NULL is allowed. */
tutti_status tutti_accumulator_destroy(tutti_accumulator *acc);

/* ---- Send and receive ---- */

/* Ordered per pair; both sides name the same number of bytes. A send may wait for its receive, so
 * group the calls that depend on each other. That includes a send to oneself. */
tutti_status tutti_send(tutti_comm *comm, const void *in, size_t count, tutti_dtype type, int peer,
                        void *stream);
tutti_status tutti_recv(tutti_comm *comm, void *out, size_t count, tutti_dtype type, int peer,
                        void *stream);

/* ---- Sends and receives with tags ----
 *
 * Each is a request of its own, on host memory. It starts at once, also in an open group, and goes
 * on whether or not a thread waits for it. Any thread may make them at any time, beside the
 * communicator's other calls; they are not ordered with those, and never match tutti_send or
 * tutti_recv. A message goes to the oldest receive that names its source and its tag, and two
 * messages from one rank never overtake each other. A send may wait for its receive.
 *
 * A request can fail alone, and leave the communicator usable: with TUTTI_ERR_MISMATCH if the
 * message does not fit the receive, with TUTTI_ERR_PEER_LOST if its peer has left in good order,
 * and with TUTTI_ERR_ABORTED if it is cancelled. */

#define TUTTI_ANY_SOURCE (-1)
/* Matches the tags from 0 up. Those below it are for libraries that build on these calls. */
#define TUTTI_ANY_TAG (-1)

/* The message that a receive has matched. If it has matched none, its own peer and tag. */
typedef struct tutti_envelope {
    int source;
    int tag;
    size_t bytes;
} tutti_envelope;

tutti_status tutti_isend(tutti_comm *comm, const void *in, size_t count, tutti_dtype type, int peer,
                         int tag, tutti_request **request);

/* The message may be shorter than `count`. `envelope` may be NULL, and is set as the request ends.
 */
tutti_status tutti_irecv(tutti_comm *comm, void *out, size_t count, tutti_dtype type, int peer,
                         int tag, tutti_envelope *envelope, tutti_request **request);

/* Takes a message of any size. As the request succeeds, *out is set to memory for free(), or to
 * NULL for an empty message. */
tutti_status tutti_irecv_alloc(tutti_comm *comm, void **out, int peer, int tag,
                               tutti_envelope *envelope, tutti_request **request);

/* As tutti_describe, for the next of those three calls that this thread makes. */
tutti_status tutti_describe_tagged(const char *type, const size_t *shape, int dimensions);

/* Any thread. Ends a receive that has matched no message, and does nothing to any other request.
 * The request still needs its wait. */
tutti_status tutti_cancel(tutti_request *request);

typedef enum tutti_wait_advice {
    TUTTI_WAIT_ON = 0,
    TUTTI_WAIT_ALONE = 1, /* go on; no other thread of this process could send or receive */
    TUTTI_WAIT_STOP = 2
} tutti_wait_advice;

typedef tutti_wait_advice tutti_wait_fn(void *context);

/* Zero it, then set its fields. */
typedef struct tutti_wait_options {
    size_t size;          /* sizeof(tutti_wait_options) */
    double limit;         /* seconds after which the wait stops and the request goes on */
    double timeout;       /* seconds in place of the communicator's timeout; may be INFINITY */
    tutti_wait_fn *check; /* called in the waiting thread about every 50 ms */
    void *context;
    int background; /* the program goes on meanwhile, so the wait is no stall and has no timeout */
    int reserved;   /* must be zero */
} tutti_wait_options;

/* For these requests only: waits without freeing the request, so several threads may do it at once,
 * before its tutti_wait. Returns as tutti_test does. */
tutti_status tutti_wait_with(tutti_request *request, const tutti_wait_options *options);

/* Cancels the receives that have matched no message, waits for all other such requests, and refuses
 * new ones. tutti_destroy does so too, but cannot be aborted. Requests outlive both. */
tutti_status tutti_finish_tagged(tutti_comm *comm);

/* ---- Groups and requests ---- */

/* Groups are per thread and nest. Nothing starts before the outermost end; then each
 * communicator's collectives run in order while all sends and receives progress together. */
tutti_status tutti_group_begin(void);
tutti_status tutti_group_end(void);

/* Ends an outermost group without waiting for its host calls, which go on in the background. */
tutti_status tutti_group_end_async(tutti_request **request);

/* TUTTI_IN_PROGRESS, or the status that tutti_wait will now return at once. */
tutti_status tutti_test(tutti_request *request);

/* Waits for the request and frees it. Every request needs exactly one wait. In a forked child,
 * testing or waiting for the parent's request is TUTTI_ERR_ARGUMENT. */
tutti_status tutti_wait(tutti_request *request);

/* ---- Memory that peers can address ---- */

/* Operations on this memory skip staging. GPU memory is on the calling thread's current device.
 * A forked child gets its own copy of host memory. */
tutti_status tutti_alloc(void **buffer, size_t bytes, tutti_memory where);

/* No issued call may still use the buffer. NULL is allowed. */
tutti_status tutti_free(void *buffer);

/* Lets peers address an existing GPU buffer; deregister it before freeing it. Registering is local
 * and cheap. Memory that cannot be shared is accepted, and stays staged. Calls and graphs
 * that were issued before a deregistration still work. */
tutti_status tutti_register(const void *buffer, size_t bytes);
tutti_status tutti_deregister(const void *buffer);

/* ---- A communicator's own memory ---- */

/* Collective, and not for groups. Waits for all ranks' issued work, then gives the communicator's
 * GPU memory back to the driver, and most of its pinned host memory. Until tutti_resume, GPU calls
 * are TUTTI_ERR_ARGUMENT and no graph with its calls may be launched; all else works. */
tutti_status tutti_suspend(tutti_comm *comm);

/* Likewise collective. Takes the memory again, at the same addresses, so that earlier graphs work.
 */
tutti_status tutti_resume(tutti_comm *comm);

/* In bytes. Set `size`; later versions may add fields. */
typedef struct tutti_memory_usage {
    size_t size;         /* sizeof(tutti_memory_usage) */
    uint64_t held;       /* now */
    uint64_t releasable; /* the part of that which tutti_suspend releases */
    uint64_t released;   /* and which tutti_resume will take again */
    int suspended;
    int reserved;
} tutti_memory_usage;

/* Any thread. What this rank has taken for GPU calls: of GPU memory, or of pinned host memory. */
tutti_status tutti_memory_stats(tutti_comm *comm, tutti_memory where, tutti_memory_usage *usage);

/* ---- Statistics and status ---- */

/* One row of a rank's totals since init. Later versions may add fields, groups and names.
 *
 *   group        name                       index     values
 *   "operation"  "allreduce", "send", ...             calls, bytes, nanoseconds
 *   "sent"       "shm", "tcp", ...                    bytes
 *   "received"   likewise                             bytes
 *   "reconnect"  "tcp", "fabric"                      calls, bytes sent again
 *   "wait"       "rank"                     a rank    nanoseconds
 *   "primitive"  "send", "recv_reduce", ...           calls, bytes, cycles   (TUTTI_PROFILE=1)
 *   "channel"    "wait"                     a channel calls, cycles          (TUTTI_PROFILE=1) */
typedef struct tutti_stat {
    size_t size; /* the library's sizeof(tutti_stat) */
    const char *group;
    const char *name;
    int index; /* or -1 */
    tutti_memory memory;
    uint64_t calls;
    uint64_t bytes;
    uint64_t nanoseconds;
    uint64_t cycles;
} tutti_stat;

typedef void tutti_stat_fn(void *context, const tutti_stat *stat);

/* Any thread, also during a call or after a failure. Passes each row that is not all zero to
 * `visit`, in this thread. A row lasts until `visit` returns, and its strings forever. */
tutti_status tutti_stats(tutti_comm *comm, tutti_stat_fn *visit, void *context);

/* What one rank of a running job is doing. Later versions may add fields and states. */
typedef struct tutti_sighting {
    size_t size;           /* the library's sizeof(tutti_sighting) */
    uint64_t communicator; /* an id that its ranks on this machine share; 0 early in init */
    uint64_t parent;       /* the one that it was split or shrunk from, or 0 */
    int rank;
    int ranks;
    int pid;
    int stopped; /* by a signal or a debugger */
    const char *program;
    const char *state; /* "joining", "idle", "calling", "waiting" or "failed" */
    const char *error; /* the first line of the sticky error, or "" */
    const char *call;  /* the current or latest one, such as "barrier()", or "" */
    uint64_t number;   /* of that call */
    uint64_t waiting_nanoseconds;
    uint64_t waited_nanoseconds; /* since init */
    int waits_for;               /* a rank, or -1 */

    /* The same for all ranks: of the recent collectives that some rank was late for, ... */
    int delayed_calls;
    int most_often_last; /* ... the rank that was last in the most, or -1, ... */
    int times_last;      /* ... and in how many */

    const char *circle; /* describes its wait cycle across communicators, or "" */
    const char *name;   /* that this rank has given the communicator, or "" */
} tutti_sighting;

typedef void tutti_sighting_fn(void *context, const tutti_sighting *sighting);

/* Passes each rank that this user runs on this machine to `visit`, a communicator at a time and in
 * the order of ranks. It only reads, so hung and stopped jobs show too. A sighting and its strings,
 * which are printable UTF-8, last until `visit` returns. */
tutti_status tutti_survey(tutti_sighting_fn *visit, void *context);

/* ---- Errors and information ---- */

/* This thread's last failure, or "". Valid until its next one. */
const char *tutti_last_error(void);

/* Stores up to `capacity` of the ranks at fault in the sticky error; returns how many exist. */
int tutti_faulty_ranks(const tutti_comm *comm, int *ranks, int capacity);

/* Writes a rank's most recent calls, one a line, as snprintf would. */
size_t tutti_recent_calls(const tutti_comm *comm, int rank, char *text, size_t capacity);

/* Names such as "PEER_LOST", "bf16" and "sum"; NULL for a value that is not in the enum. */
const char *tutti_status_name(tutti_status status);
const char *tutti_dtype_name(tutti_dtype type);
const char *tutti_op_name(tutti_op op);

/* Bytes per element; 0 for a value that is not in the enum. */
size_t tutti_dtype_size(tutti_dtype type);

typedef enum tutti_resource {
    TUTTI_RESOURCE_INSTRUCTIONS = 0, /* a value of TUTTI_ISA, the best first; no detail */
    TUTTI_RESOURCE_INTERFACES = 1,   /* one that TUTTI_IFACE selects, the best first; an address */
    TUTTI_RESOURCE_FABRICS = 2,      /* a libfabric provider; a domain */
    TUTTI_RESOURCE_SECRET = 3 /* "TUTTI_SECRET"; or "key" and its file, which may not exist yet */
} tutti_resource;

typedef void tutti_resource_fn(void *context, const char *name, const char *detail);

/* Passes what this process could use of one kind to `visit`, in this thread. The strings last until
 * `visit` returns. If the kind cannot be used at all, the error says why. */
tutti_status tutti_inventory(tutti_resource kind, tutti_resource_fn *visit, void *context);

/* An environment variable that the library reads. */
typedef struct tutti_setting {
    size_t size;                /* the library's sizeof(tutti_setting) */
    const char *name;           /* such as "TUTTI_LOG" */
    const char *initial;        /* the value that it has while unset, or NULL */
    const char *meaning;        /* one line */
    const char *const *choices; /* its values, which end with NULL; or NULL for free text */
    int shared;                 /* all ranks must set it alike */
    int secret;                 /* its value must not be shown */
} tutti_setting;

/* The settings, from index 0; NULL past the last. */
const tutti_setting *tutti_setting_info(int index);

/* A collective in a job that need not exist. Zero it, then set its fields. */
typedef struct tutti_scenario {
    size_t size;           /* sizeof(tutti_scenario) */
    const char *operation; /* the function's name without "tutti_", such as "allreduce" */
    size_t count;          /* of the vector, or of each rank's part */
    tutti_dtype type;
    tutti_op op;
    int ranks;
    int cores;           /* of a machine; 0 for as many as it has ranks */
    const int *machines; /* each rank's, as a number below `ranks`; NULL for one machine */
    double latency;      /* seconds between machines; 0 for what a job assumes */
    double bandwidth;    /* bytes per second through one NIC, each way; likewise */
    tutti_memory memory; /* with TUTTI_MEMORY_GPU, each rank has its own GPU, with NVLink */
    int nics;            /* of a machine, up to 255; 0 for one */
    const char *network; /* "tcp" or "fabric", as in TUTTI_NETWORK; NULL for "tcp" */
} tutti_scenario;

typedef struct tutti_prediction {
    size_t size;            /* the library's sizeof(tutti_prediction) */
    const char *algorithm;  /* as TUTTI_ALGO spells it */
    const char *obstacle;   /* why the automatic choice rejects it, or NULL */
    double seconds;         /* negative if it cannot run; the next three are then 0 */
    uint64_t network_bytes; /* through the busiest machine's NICs, in its busier direction */
    int hops;
    int remote_peers; /* the most that one rank has on other machines */
    int chosen;       /* the job would use it; a job does not know its latency and bandwidth */
} tutti_prediction;

typedef void tutti_prediction_fn(void *context, const tutti_prediction *prediction);

/* Passes each algorithm's predicted cost to `visit`, under the settings in the environment. A row
 * lasts until `visit` returns, and its strings forever. */
tutti_status tutti_predict(const tutti_scenario *scenario, tutti_prediction_fn *visit,
                           void *context);

/* The library's TUTTI_VERSION. */
int tutti_version(void);

#ifdef __cplusplus
}
#endif

#endif
