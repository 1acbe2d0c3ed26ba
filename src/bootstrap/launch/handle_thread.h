/* Gets a bootstrap handle on a thread of its own. Resolvers and launchers block and cannot be
 * cancelled, so an init that gives up detaches the thread. */
#ifndef TT_BOOTSTRAP_LAUNCH_HANDLE_THREAD_H
#define TT_BOOTSTRAP_LAUNCH_HANDLE_THREAD_H

#include "bootstrap/handle.h"

typedef tutti_status tt_handle_task(const tt_handle_thread *self, void *context,
                                    tt_bootstrap_handle *handle);

/* Copies the context. `timeout_reason` goes into the error if init times out first. */
tutti_status tt_handle_thread_start(tt_handle_task *task, const void *context, size_t context_bytes,
                                    const char *timeout_reason, tt_handle_thread **thread);

/* Gives `handle`, with the addresses of `host` for its root. `variable` is where the name came
 * from, and must be a literal. */
tutti_status tt_handle_thread_resolve(const tt_bootstrap_handle *handle, const char *host,
                                      const char *variable, int rank, tt_handle_thread **thread);

bool tt_handle_thread_is_abandoned(const tt_handle_thread *self);

/* TUTTI_IN_PROGRESS until the handle is there. Does not block. */
tutti_status tt_handle_thread_poll(const tt_handle_thread *self, tt_bootstrap_handle *handle);
const char *tt_handle_thread_timeout_reason(const tt_handle_thread *self);

/* Called once, however init has ended. Takes NULL. */
void tt_handle_thread_release(tt_handle_thread *self);

#endif
