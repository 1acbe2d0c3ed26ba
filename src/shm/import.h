/* Other processes' regions, mapped into this one at their request. */
#ifndef TT_SHM_IMPORT_H
#define TT_SHM_IMPORT_H

#include "shm/ipc_message.h"

typedef struct tt_import tt_import;

/* Keeps a host region mapped until the unpin, and gives an address in it. NULL if its owner has
 * freed it. */
const void *tt_import_pin(uint64_t owner, tt_region_offset offset, tt_import **pin);
void tt_import_unpin(tt_import *pin);

/* Takes over a request about GPU memory, and answers it later; NULL asks to unmap all of it. The
 * control thread calls this, so it must not call the GPU's driver. */
typedef void tt_import_gpu_handler(const tt_ipc_message *request);

void tt_import_set_gpu_handler(tt_import_gpu_handler *handler);

/* For the control thread: */

/* Carries out a request to map or unmap, and answers it. */
void tt_import_serve(const tt_ipc_message *request, int file);

/* Unmaps what belonged to processes that have ended. */
void tt_import_tick(void);
void tt_import_drop_all(void);

/* Handles an answer to one of this process's own requests (region.c). */
void tt_region_on_answer(const tt_ipc_message *answer);

/* Resends the unmap requests that met a full socket (region.c). */
void tt_region_resend(void);

#endif
