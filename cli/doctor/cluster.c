#include "doctor/cluster.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/fail.h"
#include "common/timing.h"
#include "doctor/links.h"
#include "doctor/table.h"

#define SLOW_FRACTION 0.5 /* of the typical rate */
#define DIAGNOSTICS_PER_RANK 4
#define GIGA 1e9

/* What each measuring rank sends to rank 0. */
typedef struct {
    int rank; /* in the whole job */
    machine machine;
    link_result links[LINK_ROUNDS];
    char transport[16];
    int diagnostic_count;
    diagnostic diagnostics[DIAGNOSTICS_PER_RANK];
} rank_report;

typedef struct {
    rank_report *reports;
    int count;
    double typical_rate; /* bits a second; 0 on one machine, where no link counts as slow */
} cluster;

typedef enum { OUTBOUND, INBOUND } direction;

static double rate_of(const cluster *all, int at, int round, direction which)
{
    const link_result *link = &all->reports[at].links[round];
    return link->peer < 0      ? 0
           : which == OUTBOUND ? link->rate
                               : all->reports[link->peer].links[round].rate;
}

static double best_rate(const cluster *all, int at, direction which)
{
    double best = 0;
    for (int round = 0; round < LINK_ROUNDS; round++)
        best = fmax(best, rate_of(all, at, round, which));
    return best;
}

/* The median of each machine's best rate. The median over links would not do: in a small job, one
 * slow machine is on most of them. */
static double find_typical_rate(const cluster *all)
{
    double *rates = allocate((size_t)all->count, sizeof *rates);
    for (int at = 0; at < all->count; at++)
        rates[at] = best_rate(all, at, OUTBOUND);
    qsort(rates, (size_t)all->count, sizeof *rates, compare_doubles);
    double typical_rate = rates[all->count / 2];
    free(rates);
    return typical_rate;
}

/* With two machines, a slow link cannot be attributed to either. */
static bool is_slow_machine(const cluster *all, int at, direction which)
{
    return all->count > 2 && best_rate(all, at, which) < SLOW_FRACTION * all->typical_rate;
}

static void print_machines(const cluster *all)
{
    table_begin("machines", "rank host processors instructions gpus interface address mtu "
                            "out_gbit_s in_gbit_s");
    for (int at = 0; at < all->count; at++) {
        const rank_report *self = &all->reports[at];
        const machine *facts = &self->machine;
        double out = best_rate(all, at, OUTBOUND) / GIGA, in = best_rate(all, at, INBOUND) / GIGA;
        table_number(self->rank, 0);
        table_text("%s", facts->host);
        table_number(facts->processors, 0);
        table_text("%s", facts->instructions);
        table_number(facts->gpus, 0);
        table_text("%s", facts->interface);
        table_text("%s", facts->address);
        table_number(facts->mtu, 0);
        table_number(out, 3);
        table_number(in, 3);
        if (is_slow_machine(all, at, OUTBOUND) || is_slow_machine(all, at, INBOUND))
            diagnostics_add(
                DIAGNOSTIC_PROBLEM,
                "the machine of rank %d (%s, %s) is slow: it sends %.3g and receives %.3g "
                "Gbit/s, where %.3g is usual",
                self->rank, facts->host, facts->address, out, in, all->typical_rate / GIGA);
    }
    table_end();
}

static void print_links(const cluster *all, bool every_link)
{
    table_begin("links", "from to transport latency_us gbit_s result");
    for (int at = 0; at < all->count * LINK_ROUNDS; at++) {
        const rank_report *from = &all->reports[at / LINK_ROUNDS];
        const link_result *link = &from->links[at % LINK_ROUNDS];
        bool slow = link->rate < SLOW_FRACTION * all->typical_rate;
        if (link->peer < 0 || !(slow || every_link || all->count <= LINK_ROUNDS + 1))
            continue;
        const rank_report *to = &all->reports[link->peer];
        table_number(from->rank, 0);
        table_number(to->rank, 0);
        table_text("%s", from->transport);
        table_number(link->latency * 1e6, 1);
        table_number(link->rate / GIGA, 3);
        table_text("%s", slow ? "slow" : "ok");
        if (slow && !is_slow_machine(all, at / LINK_ROUNDS, OUTBOUND) &&
            !is_slow_machine(all, link->peer, INBOUND))
            diagnostics_add(
                DIAGNOSTIC_PROBLEM,
                "the link from rank %d (%s) to rank %d (%s) is slow: %.3g Gbit/s, where "
                "%.3g is usual",
                from->rank, from->machine.host, to->rank, to->machine.host, link->rate / GIGA,
                all->typical_rate / GIGA);
    }
    table_end();
}

static void report_on(cluster *all, bool several_machines, bool every_link)
{
    for (int at = 0; at < all->count; at++)
        for (int i = 0; i < all->reports[at].diagnostic_count; i++)
            diagnostics_merge(&all->reports[at].diagnostics[i], all->reports[at].machine.host);
    if (several_machines) {
        all->typical_rate = find_typical_rate(all);
        print_machines(all);
    }
    print_links(all, every_link);
}

static void record_transport(void *context, const tutti_stat *stat)
{
    rank_report *self = context;
    if (strcmp(stat->group, "sent") == 0)
        snprintf(self->transport, sizeof self->transport, "%s", stat->name);
}

static tutti_status measure_and_gather(tutti_comm *leaders, rank_report *self,
                                       bool several_machines, bool every_link)
{
    tutti_status status = links_measure(leaders, self->links);
    if (status == TUTTI_OK)
        status = tutti_stats(leaders, record_transport, self);
    if (status != TUTTI_OK)
        return status;
    if (several_machines)
        self->diagnostic_count = diagnostics_export(self->diagnostics, DIAGNOSTICS_PER_RANK);
    cluster all = {.count = tutti_size(leaders)};
    if (self->rank == 0)
        all.reports = allocate((size_t)all.count, sizeof *self);
    status = tutti_gather(leaders, self, all.reports, sizeof *self, TUTTI_U8, 0, TUTTI_HOST);
    if (status == TUTTI_OK && all.reports)
        report_on(&all, several_machines, every_link);
    free(all.reports);
    return status;
}

void cluster_examine(tutti_comm *comm, const machine *here, bool every_link)
{
    int first = tutti_local_rank(comm) == 0;
    int machines;
    tutti_comm *leaders = NULL;
    tutti_status status =
        tutti_allreduce(comm, &first, &machines, 1, TUTTI_I32, TUTTI_SUM, TUTTI_HOST);
    if (status == TUTTI_OK)
        status = tutti_split(comm, first || machines == 1 ? 0 : TUTTI_NO_COLOR, 0, &leaders, NULL);
    if (status == TUTTI_OK && leaders)
        status = measure_and_gather(leaders, &(rank_report){tutti_rank(comm), *here}, machines > 1,
                                    every_link);
    if (status != TUTTI_OK)
        diagnostics_add(DIAGNOSTIC_PROBLEM, "cannot measure the links: %s", tutti_last_error());
    tutti_destroy(leaders);
}
