/* A job's ranks keep their own NICs in every communicator, and agree on how many there are. */
#include "comm/comm.h"
#include "support/host_jobs.h"
#include "support/sysfs.h"

#define HOSTS 2
#define RAILS 4
#define RANKS (HOSTS * RAILS)

static void check_logged_rail(int rail)
{
    char expected[32];
    snprintf(expected, sizeof expected, "through TCP on rail%d", rail);
    CHECK_CONTAINS(log_release(), expected);
}

static void one_rank_a_machine(const rank_context *self)
{
    int rail = self->rank % RAILS;
    set_setting("TUTTI_LOG", "info");
    set_setting("TUTTI_HCA", self->rank < RAILS ? NULL : "^mlx5_2");
    log_capture();
    tutti_comm *world = job_join_by_id(self, self->rank / RAILS, RANKS);
    check_logged_rail(rail);
    CHECK(world->team.ip_nics == RAILS && world->team.rdma_nics == RAILS - 1);

    tutti_comm *pair, *alone;
    log_capture();
    CHECK_OK(tutti_split(world, rail, self->rank, &pair, &(tutti_config)TUTTI_CONFIG_INIT));
    check_logged_rail(rail);
    CHECK(pair->team.ip_nics == RAILS && pair->team.rdma_nics == RAILS - 1);

    CHECK_OK(tutti_split(pair, self->rank, 0, &alone, NULL));
    CHECK(alone->team.ip_nics == 1 && alone->team.rdma_nics == 1);
    CHECK_OK(tutti_destroy(alone));
    CHECK_OK(checked_sum(pair, 1 << 18));
    CHECK_OK(tutti_barrier(world, TUTTI_HOST));
    CHECK_OK(tutti_destroy(pair));
    CHECK_OK(tutti_destroy(world));
}

int main(void)
{
    hosts_create(HOSTS);
    sysfs_plug_rails(HOSTS, RAILS, 16);
    sysfs_create_server((1 << RAILS) - 1);
    set_setting("TUTTI_NETWORK", "tcp");
    RUN_JOB(one_rank_a_machine, RANKS);
    /* Each rank has sent its pair 1 MiB. */
    for (int host = 0; host < HOSTS; host++)
        hosts_shell(
            host,
            "awk '/rail/ && $10 >= 2^20 && $10 < 2^21 {n++} END {exit n != %d}' /proc/net/dev ||"
            " { cat /proc/net/dev; false; }",
            RAILS);
    sysfs_remove();
    return 0;
}
