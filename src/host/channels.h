/* Spreads a long call over a rank's cores. Its rounds are divided among channels, each with lanes
 * of its own and each run by one thread. Channel 0 is the call's usual lanes and thread. A round's
 * arithmetic is the same on any channel, so the bits are too.
 *
 * A thread runs a channel to its end, and the caller's then takes the lowest that nobody has. So
 * the lowest unfinished channel runs on all ranks, however few of their helpers do. */
#ifndef TT_HOST_CHANNELS_H
#define TT_HOST_CHANNELS_H

#include "host/state.h"

/* Leaves `host->channels` NULL where the ranks have no cores to spare; they agree on that. */
tutti_status tt_channels_create(tt_host *host, const tt_settings *settings);
void tt_channels_destroy(tt_host *host);

/* Before anything else stands in for this executor: see host/offers.h. */
void tt_channels_withdraw(const tt_host *host);

/* For a run that has just been started: sets its `spread`, the same on all ranks. */
void tt_channels_consider(tt_run *run);

/* As tt_run_advance, while the run's `spread` is not TT_NOT_SPREAD. */
tt_progress tt_channels_advance(tt_host *host, tt_run *run);

/* For a run that is alone, once its `spread` is TT_AWAITS_OPENMP: calls `finish`, which advances it
 * to its end, while the program's OpenMP threads help. */
void tt_channels_run_on_openmp(tt_host *host, tt_run *run, void (*finish)(void *), void *context);

/* Whether every helper with a channel has looked for progress in vain since this was last true.
 * Monitors take each report of a stall to mean that of the whole rank. */
bool tt_channels_are_stalled(const tt_host *host);

/* After a fault: returns once no helper touches the call's buffers. */
void tt_channels_stop(const tt_host *host);

#endif
