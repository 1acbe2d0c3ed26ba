#include "support/expect.h"

#include <stdlib.h>

#include "support/data.h"
#include "support/ranks.h"

uint64_t faulty_ranks(const tutti_comm *comm)
{
    int ranks[RANKS_LIMIT];
    int count = tutti_faulty_ranks(comm, ranks, RANKS_LIMIT);
    CHECK(count == tutti_faulty_ranks(comm, NULL, 0));
    uint64_t set = 0;
    for (int i = 0; i < count; i++)
        set |= RANK(ranks[i]);
    return set;
}

uint64_t ranks_named_in(const char *message)
{
    static const char prefix[] = "rank ";
    static const char elsewhere[] = " of the original";
    uint64_t set = 0;
    for (const char *at = strstr(message, prefix); at; at = strstr(at + 1, prefix)) {
        const char *digits = at + strlen(prefix);
        char *end;
        long rank = strtol(digits, &end, 10);
        if (end != digits && strncmp(end, elsewhere, strlen(elsewhere)) != 0)
            set |= RANK(rank);
    }
    return set;
}

const char *fault_flaw(tutti_comm *comm, tutti_status status, uint64_t culprits, const char *words)
{
    const char *message = tutti_last_error();
    if (!strstr(message, words))
        return "the expected words are missing";
    if (faulty_ranks(comm) != culprits)
        return "tutti_faulty_ranks gives other ranks";
    if (status != TUTTI_ERR_MISMATCH && ranks_named_in(message) != culprits)
        return "the message names other ranks";
    if (tutti_poll(comm) != status || tutti_sync(comm) != status ||
        tutti_barrier(comm, TUTTI_HOST) != status || !strstr(tutti_last_error(), words))
        return "the error does not last";
    return NULL;
}

tutti_status checked_sum(tutti_comm *comm, size_t count)
{
    uint32_t size = (uint32_t)tutti_size(comm);
    uint32_t *values = malloc(count * sizeof *values);
    CHECK(values);
    for (uint32_t i = 0; i < count; i++)
        values[i] = i + (uint32_t)tutti_rank(comm);
    tutti_status status =
        tutti_allreduce(comm, values, values, count, TUTTI_U32, TUTTI_SUM, TUTTI_HOST);
    for (uint32_t i = 0; status == TUTTI_OK && i < count; i++)
        CHECK(values[i] == i * size + size * (size - 1) / 2);
    free(values);
    return status;
}

tutti_status sum_until_failure(tutti_comm *comm)
{
    static const size_t counts[] = {1, 300, 5000, 100000};
    tutti_status status = TUTTI_OK;
    for (size_t call = 0; status == TUTTI_OK; call++)
        status = checked_sum(comm, counts[call % COUNT_OF(counts)]);
    return status;
}

tutti_status poll_until_failure(tutti_comm *comm)
{
    tutti_status status;
    while ((status = tutti_poll(comm)) <= TUTTI_IN_PROGRESS)
        sleep_microseconds(2000);
    return status;
}
