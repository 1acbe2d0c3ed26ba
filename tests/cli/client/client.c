#include <stdio.h>
#include <tutti.h>

int main(void)
{
    tutti_comm *comm;
    if (tutti_init(&comm, NULL) != TUTTI_OK)
        return 1;
    int32_t value = tutti_rank(comm) + 1;
    if (tutti_allreduce(comm, &value, &value, 1, TUTTI_I32, TUTTI_SUM, TUTTI_HOST) != TUTTI_OK)
        return 1;
    printf("sum %d\n", value);
    return tutti_destroy(comm) != TUTTI_OK;
}
