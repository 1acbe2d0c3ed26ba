/* Jobs under `tutti run` open no outside port, whatever their transport and TUTTI_IFACE. With an
 * argument, this program is their rank. */
#include <stdlib.h>

#include "support/host_jobs.h"

static void check_no_port(void)
{
    int ports[64];
    CHECK(job_open_ports(ports, COUNT_OF(ports)) == 0);
}

static void be_rank(void)
{
    check_no_port();
    tutti_comm *comm, *part, *survivors;
    CHECK_OK(tutti_init(&comm, NULL));
    CHECK(tutti_size(comm) == 3);
    CHECK_OK(tutti_split(comm, 0, 0, &part, &(tutti_config)TUTTI_CONFIG_INIT));
    CHECK_OK(tutti_shrink(part, NULL, 0, &survivors));
    CHECK_OK(job_exchange(comm));
    CHECK_OK(job_exchange(survivors));
    check_no_port();
    CHECK_OK(tutti_barrier(comm, TUTTI_HOST));
    CHECK_OK(tutti_destroy(survivors));
    CHECK_OK(tutti_destroy(part));
    CHECK_OK(tutti_destroy(comm));
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        be_rank();
        return 0;
    }
    hosts_create(1);
    static const char *const settings[] = {"", "TUTTI_TRANSPORT=tcp",
                                           "TUTTI_TRANSPORT=tcp TUTTI_IFACE=eth0"};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        hosts_shell(0, "%s '%s' run -n 3 '%s' rank", settings[i], TUTTI_PROGRAM, argv[0]);

    /* Shows that the check would see such a port. */
    hosts_enter(0);
    int ports[4];
    CHECK_OK(tutti_id_create(&(tutti_id){{0}}));
    CHECK(job_open_ports(ports, COUNT_OF(ports)) == 1);
    return 0;
}
