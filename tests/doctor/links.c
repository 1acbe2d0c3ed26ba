/* tutti doctor points at the slow part of a network. The other links are limited too, to a rate
 * that a busy machine still reaches. */
#include "cli/shell.h"
#include "support/hosts.h"

#define HOSTS 3
#define USUAL_MEGABITS 100

/* Host 0 has two ranks, so host h has rank h + 1. */
static const char *examine(void)
{
    char starts[512] = "";
    for (int rank = HOSTS; rank >= 0; rank--)
        snprintf(starts + strlen(starts), sizeof starts - strlen(starts),
                 "RANK=%d nsenter --net=%s tutti doctor %s", rank, hosts_path(rank ? rank - 1 : 0),
                 rank ? "& " : "");
    return shell(1, "export WORLD_SIZE=%d MASTER_ADDR=%s MASTER_PORT=1 TUTTI_SECRET=x; %s",
                 HOSTS + 1, hosts_address(0), starts);
}

int main(void)
{
    hosts_create(HOSTS);
    hosts_limit(0, USUAL_MEGABITS);
    hosts_limit(1, USUAL_MEGABITS);
    hosts_limit(2, USUAL_MEGABITS / 10);
    const char *text = examine();
    CHECK_CONTAINS(text, "the machine of rank 3 (");
    CHECK_CONTAINS(text, "10.77.0.3) is slow");
    CHECK(occurrences(text, " is slow") == 1 && occurrences(text, " tcp ") >= 6);
    double rate = number_after(text, "it sends");
    CHECK(rate > 0 && rate < 0.02);

    /* Only what host 0 sends to host 2 takes the slow class, whichever address was connected. */
    hosts_limit(2, USUAL_MEGABITS);
    hosts_shell(0,
                "tc qdisc replace dev eth0 root handle 1: htb default 1;"
                "tc class add dev eth0 parent 1: classid 1:1 htb rate %dmbit quantum 1514;"
                "tc class add dev eth0 parent 1: classid 1:2 htb rate %dmbit quantum 1514;"
                "set -- $(nsenter --net=%s ip -brief link show eth0);"
                "tc filter add dev eth0 parent 1: protocol all u32 match ether dst $3 flowid 1:2",
                USUAL_MEGABITS, USUAL_MEGABITS / 10, hosts_path(2));
    text = examine();
    CHECK_CONTAINS(text, "the link from rank 0 (");
    CHECK_CONTAINS(text, ") to rank 3 (");
    CHECK(occurrences(text, " is slow") == 1);
    return 0;
}
