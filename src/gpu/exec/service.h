/* The service thread: one per process, which makes the driver calls that no caller waits for. It
 * answers peers that set up a FIFO or map a buffer, looks for device errors, and frees what is
 * retired. Another thread's free can block it for long, which the control thread's heartbeat could
 * not afford. It runs while a rank with peers uses a GPU, or while there is something to free. */
#ifndef TT_GPU_EXEC_SERVICE_H
#define TT_GPU_EXEC_SERVICE_H

#include "gpu/gpu.h"

/* Add a rank before it is bound. Once removal returns, the thread no longer uses the rank. */
tutti_status tt_gpu_service_add(tt_gpu *gpu);
void tt_gpu_service_remove(tt_gpu *gpu);

/* Whether a rank here has a peer in that process that has not left in good order. */
bool tt_gpu_service_has_peer_in(uint64_t process);

/* Has the thread look for work now. It neither calls the driver nor waits for a call to it. */
void tt_gpu_service_wake(void);

/* Frees what is retired: on this thread if that is safe now, and otherwise as soon as it is. */
void tt_gpu_service_collect(void);

#endif
