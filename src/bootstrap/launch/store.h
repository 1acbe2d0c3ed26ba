/* Bootstrap handles that rank 0 creates and sends through a launcher's key-value store. */
#ifndef TT_BOOTSTRAP_LAUNCH_STORE_H
#define TT_BOOTSTRAP_LAUNCH_STORE_H

#include "bootstrap/launch/launcher.h"

#define TT_STORE_VALUE_BYTES (TT_ID_DIGITS + 1)

/* Collective, and blocks: every rank's `value` becomes rank 0's, a word of letters and digits. A
 * process makes one such call at a time, in the order of its calls to tutti_init. */
typedef tutti_status tt_store_broadcast(int rank, const char *key,
                                        char value[TT_STORE_VALUE_BYTES]);

/* If this succeeds, `broadcast` is called exactly once, even if init fails. */
tutti_status tt_store_fetch(const char *name, tt_store_broadcast *broadcast,
                            tt_bootstrap_scope scope, tt_bootstrap_args *args);

/* Launchers fail a job whose process exits without finalizing PMI or PMIx, but an MPI in the same
 * process cannot start after that. So `finalize` runs after the program's exit handlers, and only
 * if the exit status is 0 and no broadcast is stuck. */
void tt_store_at_exit(void (*finalize)(void));

#endif
