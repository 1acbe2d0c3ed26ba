/* NVIDIA's NCCL, loaded from a file, as the operations that race_nccl times. NCCL reads its
 * settings and its host's name once, so each configuration has a copy of it for each machine. */
#ifndef BENCH_NCCL_PEER_H
#define BENCH_NCCL_PEER_H

#include "common/operation.h"
#include "common/sampling.h"

#define NCCL_PEER_MAX_CONFIGURATIONS (SAMPLING_MAX_VARIANTS - 1)
#define NCCL_PEER_DEFAULT "default"

typedef tutti_status issue_fn(const call *);

/* A configuration is NAME=VALUE,... or NCCL_PEER_DEFAULT. Returns NCCL's name and version. Call it
 * before any other thread starts. */
const char *nccl_peer_load(const char *library, const char *const *configurations, int count,
                           int machines);

/* Collective: gives the calling thread a communicator of each configuration, with the ranks of
 * `control`, which serves for host calls. */
void nccl_peer_init(tutti_comm *control);

/* Says which configuration this thread's calls go to. */
void nccl_peer_select(int configuration);

/* Collective: makes the connections that NCCL would make in the operation's first call, `first`. */
void nccl_peer_connect(tutti_comm *control, const char *name, const call *first);

issue_fn *nccl_peer_operation(const char *name);

/* Warns of a setting that has had no effect, perhaps for a wrong name. */
void nccl_peer_report_unread(void);

#endif
