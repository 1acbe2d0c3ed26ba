/* What the sums over terms share with the accumulator. */
#ifndef TT_API_TERMS_H
#define TT_API_TERMS_H

#include "api/call.h"

/* Checks the shares, and sets `total` to their sum and `digest` to a hash of them. */
tutti_status tt_terms_check_shares(const char *function, const size_t *shares, int ranks,
                                   uint32_t *total, uint32_t *digest);

/* For a call that is begun and has its operator. `count` is that of the output. */
tutti_status tt_terms_submit(tutti_comm *comm, tt_call *call, tt_terms *terms, uint32_t digest,
                             void *out, size_t count);

#endif
