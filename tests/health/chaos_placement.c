/* Puts a job's processes on the machines that its schedule names. */
#include <stdlib.h>
#include <sys/wait.h>

#include "health/chaos.h"
#include "support/hosts.h"
#include "support/isolation.h"
#include "support/resources.h"

/* The last host has no rank: it is for the outsider, which has a wrong secret. */
#define HOSTS (MAX_MACHINES + 1)

static bool has_hosts;

/* In a child, since hosts_create says why it cannot and then ends its process. */
static bool can_create_hosts(void)
{
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        hosts_create(1);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status == 0;
}

placement placement_prepare(bool isolated)
{
    if (getenv("TUTTI_TRANSPORT") || ranks_use_network())
        return PLACED_AS_SET;
    has_hosts = can_create_hosts();
    if (has_hosts) {
        hosts_create(HOSTS);
        /* A job's id is made here, so this host runs its bootstrap root. */
        hosts_enter(0);
        return PLACED_IN_NAMESPACES;
    }
    CHECK(!isolated || raise_loopback());
    puts("without network namespaces, TUTTI_MACHINE emulates the machines");
    return PLACED_ON_EMULATED_MACHINES;
}

bool placement_has_connections(placement where)
{
    const char *transport = getenv("TUTTI_TRANSPORT");
    if (where != PLACED_AS_SET)
        return where > PLACED_TOGETHER;
    return ranks_use_network() && !(transport && strcmp(transport, "fabric") == 0);
}

void placement_begin_job(const schedule *job)
{
    if (job->placement == PLACED_AS_SET)
        return;
    set_setting("TUTTI_IFACE", job->placement == PLACED_IN_NAMESPACES ? NULL : "lo");
    set_setting("TUTTI_SECRET",
                job->trials[0].kind == FAULT_WRONG_SECRET ? "the job's own secret" : NULL);
}

static void move_to(const schedule *job, int machine)
{
    if (job->placement == PLACED_IN_NAMESPACES)
        hosts_enter(machine);
    else if (job->placement == PLACED_ON_EMULATED_MACHINES)
        set_setting("TUTTI_MACHINE", (char[]){(char)('a' + machine), '\0'});
}

void placement_take(const schedule *job, int rank)
{
    move_to(job, job->machines[rank]);
}

void placement_take_as_outsider(const schedule *job)
{
    move_to(job, HOSTS - 1);
    set_setting("TUTTI_SECRET", "the secret of an outsider");
}

int placement_count_sockets(void)
{
    int count = 0;
    for (int host = 0; host < (has_hosts ? HOSTS : 1); host++) {
        if (has_hosts)
            hosts_enter(host);
        count += count_lines_with("/proc/thread-self/net/unix", "@tutti-");
    }
    return count;
}
