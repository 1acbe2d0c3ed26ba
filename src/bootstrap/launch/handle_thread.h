/* Gets a bootstrap handle on a thread of its own. Resolvers and launchers block and cannot be
 * cancelled, so an init that gives up detaches the thread. */
#ifndef TT_BOOTSTRAP_LAUNCH_HANDLE_THREAD_H
#define TT_BOOTSTRAP_LAUNCH_HANDLE_THREAD_H

#include "bootstrap/handle.h"

typedef struct tt_handle_thread tt_handle_thread;

typedef tutti_status tt_handle_task(const tt_handle_thread *self, void *context,
                                    tt_bootstrap_handle *handle);

/* Copies the context. `timeout_reason` goes into the error if init times out first. */
tutti_status tt_handle_thread_start(tt_handle_task *task, const void *context, size_t context_bytes,
                                    const char *timeout_reason, tt_handle_source *source);

bool tt_handle_thread_is_abandoned(const tt_handle_thread *self);

#endif
