/* Tensors of one list that share memory. */
#include "support/check.h"
#include "support/data.h"
#include "support/ranks.h"

static tutti_status sum(const rank_context *self, const tutti_tensor *list, size_t count)
{
    return tutti_allreduce_list(self->comm, list, count, TUTTI_SUM, TUTTI_HOST);
}

static void repeats_are_reduced_once(const rank_context *self)
{
    int32_t values[6] = {1, 1, 1, 1, 0, 0};
    tutti_tensor tied = {&values[1], &values[1], 2, TUTTI_I32};
    tutti_tensor apart = {&values[3], &values[4], 1, TUTTI_I32};
    tutti_tensor same_input = {&values[3], &values[5], 1, TUTTI_I32};
    tutti_tensor first = {values, values, 1, TUTTI_I32};
    tutti_tensor list[] = {tied, apart, first, tied, same_input, apart, tied};
    CHECK_OK(sum(self, list, COUNT_OF(list)));
    for (int i = 0; i < 6; i++)
        CHECK(values[i] == (i == 3 ? 1 : self->size));
}

static void overlaps_are_refused(const rank_context *self)
{
    int32_t values[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    const tutti_tensor others[] = {{&values[1], &values[1], 2, TUTTI_I32},
                                   {values, values, 1, TUTTI_I32},
                                   {values, values, 2, TUTTI_U32},
                                   {&values[4], values, 2, TUTTI_I32},
                                   {&values[1], &values[4], 1, TUTTI_I32}};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        tutti_tensor list[] = {
            others[i], {&values[7], &values[7], 1, TUTTI_I32}, {values, values, 2, TUTTI_I32}};
        CHECK_STATUS(sum(self, list, COUNT_OF(list)), TUTTI_ERR_ARGUMENT);
        CHECK_CONTAINS(tutti_last_error(), "tensors 0 and 2 overlap");
    }
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    for (int i = 0; i < 8; i++)
        CHECK(values[i] == 1);
}

static void lists_of_a_group_run_in_order(const rank_context *self)
{
    int32_t value = 1;
    tutti_tensor tensor = {&value, &value, 1, TUTTI_I32};
    CHECK_OK(tutti_group_begin());
    CHECK_OK(sum(self, &tensor, 1));
    CHECK_OK(sum(self, &tensor, 1));
    CHECK_OK(tutti_group_end());
    CHECK(value == self->size * self->size);
}

static void all(const rank_context *self)
{
    repeats_are_reduced_once(self);
    overlaps_are_refused(self);
    lists_of_a_group_run_in_order(self);
}

int main(void)
{
    ranks_run(1, AS_THREADS, all, NULL);
    ranks_run(3, AS_PROCESSES, all, NULL);
    return 0;
}
