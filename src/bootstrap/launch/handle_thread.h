/* Gets a ticket on a thread of its own. Resolvers and launchers block and cannot be cancelled, so a
 * join that gives up leaves that thread behind to finish. */
#ifndef TT_BOOTSTRAP_LAUNCH_HANDLE_THREAD_H
#define TT_BOOTSTRAP_LAUNCH_HANDLE_THREAD_H

#include "bootstrap/handle.h"

typedef struct tt_errand tt_errand;

typedef tutti_status tt_errand_task(const tt_errand *errand, void *context,
                                    tt_bootstrap_handle *ticket);

/* Copies the context. `awaited` says what is amiss if it takes too long. */
tutti_status tt_errand_start(tt_errand_task *task, const void *context, size_t context_bytes,
                             const char *awaited, tt_handle_source *source);

bool tt_errand_is_abandoned(const tt_errand *errand);

#endif
