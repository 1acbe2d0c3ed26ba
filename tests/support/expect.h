/* Checks of the error that a rank gets for a fault. */
#ifndef TESTS_SUPPORT_EXPECT_H
#define TESTS_SUPPORT_EXPECT_H

#include <stdint.h>

#include "support/check.h"

/* A set of up to 64 ranks is a mask. */
#define RANK(rank) (UINT64_C(1) << (rank))

uint64_t faulty_ranks(const tutti_comm *comm);

/* The ranks that a message spells as "rank 3", apart from those of the original communicator. */
uint64_t ranks_named_in(const char *message);

/* The call gives `status`, with `words` in its message, and it is sticky. Exactly `culprits` are at
 * fault, and only a mismatch names any other rank. */
#define CHECK_FAULT(comm, call, status, culprits, words)                                           \
    do {                                                                                           \
        CHECK_STATUS(call, status);                                                                \
        const char *flaw_ = fault_flaw(comm, status, culprits, words);                             \
        if (flaw_)                                                                                 \
            FAIL("%s: %s; the message: %s", #call, flaw_, tutti_last_error());                     \
    } while (0)

/* NULL if the last error is as CHECK_FAULT wants it. */
const char *fault_flaw(tutti_comm *comm, tutti_status status, uint64_t culprits, const char *words);

/* An all-reduce of `count` integers, whose result is checked if it succeeds. */
tutti_status checked_sum(tutti_comm *comm, size_t count);

/* Repeats checked_sum, with small and large counts, until it fails. */
tutti_status sum_until_failure(tutti_comm *comm);

/* Polls, like a rank with no call in progress, until there is an error. */
tutti_status poll_until_failure(tutti_comm *comm);

#endif
