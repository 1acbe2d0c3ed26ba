/* What the sums over terms share with the accumulator. */
#ifndef TT_API_TERMS_H
#define TT_API_TERMS_H

#include "api/call.h"

/* Checks the `shares` of `terms`, and fills in what follows from them. `function` lacks "tutti_".
 */
tutti_status tt_terms_read_shares(const char *function, const tutti_comm *comm, tt_terms *terms);

/* For a call that is begun and has its operator. `count` is that of the output. */
tutti_status tt_terms_submit(tutti_comm *comm, tt_call *call, tt_terms *terms, void *out,
                             size_t count);

#endif
