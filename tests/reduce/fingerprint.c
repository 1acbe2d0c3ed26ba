/* Prints a hash of the all-reduce of hard data for each type, operator and number of ranks, so that
 * two architectures can be compared. */
#include <inttypes.h>
#include <stdlib.h>

#include "support/check.h"
#include "support/data.h"
#include "support/ranks.h"

#define COUNT 4099

static uint64_t hash_of_result(const rank_context *self, tutti_dtype type, tutti_op op)
{
    uint64_t *values = malloc(COUNT * sizeof *values);
    CHECK(values);
    for (size_t i = 0; i < COUNT; i++)
        element_set(values, i, type, data_element(DATA_HARD, type, op, self->rank, i));
    CHECK_OK(tutti_allreduce(self->comm, values, values, COUNT, type, op, TUTTI_HOST));
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT; i++)
        hash = random_fork(hash, element_get(values, i, type));
    free(values);
    return hash;
}

static void print_hashes(const rank_context *self)
{
    for (tutti_dtype type = 0; tutti_dtype_name(type); type++) {
        for (tutti_op op = 0; op < OP_COUNT && type_takes_op(type, op); op++) {
            uint64_t hash = hash_of_result(self, type, op);
            if (self->rank == 0)
                printf("%d %s %s %016" PRIx64 "\n", self->size, tutti_dtype_name(type),
                       tutti_op_name(op), hash);
        }
    }
}

int main(void)
{
    static const int sizes[] = {2, 3, 5, 8, 11};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        ranks_run(sizes[i], AS_THREADS, print_hashes, NULL);
    return 0;
}
