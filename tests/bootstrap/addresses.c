/* Jobs connect unaided on awkward networks, or list each address that they tried. */
#include <sched.h>

#include "support/host_jobs.h"

#define HOSTS 3
#define RANKS (2 * HOSTS)

static const char *master;

static void init_by_id_and_by_name(const rank_context *self)
{
    int host = self->rank % HOSTS;
    job_finish(job_join_by_id(self, host, RANKS));
    job_finish(job_join_by_name(host, self->rank, RANKS, master));
}

static void run_with_master(const char *name)
{
    master = name;
    RUN_JOB(init_by_id_and_by_name, RANKS);
}

/* By its index, docker0 is listed before eth0. */
static void every_host_has_the_same_docker0(void)
{
    hosts_create(HOSTS);
    for (int host = 0; host < HOSTS; host++)
        hosts_shell(host, "ip link add docker0 index 50 up type veth peer name inside index 51;"
                          "ip link set inside up; ip addr add 172.17.0.1/16 dev docker0;"
                          "until ip link show docker0 | grep -q 'state UP'; do sleep 0.01; done");
    run_with_master(hosts_address(0));
}

/* As on Debian: each host knows itself by that address, and only the others by their real ones. */
static void own_name_is_loopback(const rank_context *self)
{
    int host = self->rank % HOSTS;
    char name[16], file[64];
    snprintf(name, sizeof name, "host%d", host);
    snprintf(file, sizeof file, "127.0.1.1 %s\n%s", name, host ? "10.77.0.1 host0\n" : "");
    CHECK(unshare(CLONE_NEWNS | CLONE_NEWUTS) == 0 && sethostname(name, strlen(name)) == 0);
    hosts_replace_file("/etc/hosts", file);
    master = "host0";
    init_by_id_and_by_name(self);
}

static void init_has_no_way_to_rank_0(const rank_context *self)
{
    hosts_enter(self->rank);
    const tutti_id *id = job_id(self);
    set_setting("TUTTI_TIMEOUT", "2");
    tutti_comm *comm;
    CHECK_STATUS(tutti_init_rank(&comm, id, self->rank, 2, NULL), TUTTI_ERR_TIMEOUT);
    CHECK_CONTAINS(tutti_last_error(), self->rank == 0 ? "rank 1" : "10.77.0.1:");
    CHECK(self->rank == 0 || strstr(tutti_last_error(), "unreachable"));
    CHECK_OK(tutti_destroy(comm));
}

/* At least one of the two ranks lists the addresses that it tried. */
static void two_ranks_have_no_way_to_each_other(const rank_context *self)
{
    hosts_enter(self->rank);
    set_setting("TUTTI_TIMEOUT", "3");
    const tutti_id *id = job_id(self);
    sleep_ms(self->rank == job_argument(self) ? 0 : 300);
    tutti_comm *comm;
    CHECK_STATUS(tutti_init_rank(&comm, id, self->rank, HOSTS, NULL), TUTTI_ERR_TIMEOUT);
    if (strstr(tutti_last_error(), "10.77.0.2:") || strstr(tutti_last_error(), "[fd77::3]:"))
        job_raise_flag(self, 0);
    ranks_barrier(self);
    CHECK(job_flag(self, 0) > 0);
    CHECK_OK(tutti_destroy(comm));
}

static void families(void)
{
    hosts_create(HOSTS);
    hosts_shell(1, "ip -6 addr flush dev eth0");
    run_with_master(hosts_address(0));
    hosts_shell(2, "ip -4 addr flush dev eth0");
    for (long first = 0; first < 2; first++)
        RUN_JOB(two_ranks_have_no_way_to_each_other, HOSTS, .argument = first);
    hosts_shell(1, "ip -4 addr flush dev eth0; ip addr add fd77::2/64 dev eth0 nodad");
    hosts_replace_file("/etc/hosts", "10.77.0.1 both\nfd77::1 both\n");
    run_with_master("both");
    hosts_shell(0, "ip -4 addr flush dev eth0");
    run_with_master("fd77::1");
    hosts_shell(0, "ip -6 addr flush dev eth0; ip addr add 10.77.0.1/24 dev eth0");
    RUN_JOB(init_has_no_way_to_rank_0, 2);
}

static void selection_matches_nothing(const rank_context *self)
{
    hosts_enter(self->rank);
    job_set_place(self->rank, 2, hosts_address(0));
    set_setting("TUTTI_IFACE", "ib");
    tutti_comm *comm;
    CHECK_STATUS(tutti_init(&comm, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_IFACE=ib selects no interface");
    CHECK_CONTAINS(tutti_last_error(), hosts_address(self->rank));
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    every_host_has_the_same_docker0();
    RUN_JOB(own_name_is_loopback, RANKS);
    RUN_JOB(selection_matches_nothing, 2);
    families();
    return 0;
}
