#include "doctor/cluster.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/fail.h"
#include "common/timing.h"
#include "doctor/links.h"
#include "doctor/table.h"

#define SLOW_SHARE 0.5 /* of the usual rate */
#define FINDINGS_EACH 4
#define GIGA 1e9

/* What a rank that took part tells rank 0. */
typedef struct {
    int rank; /* in the whole job */
    machine machine;
    link_figures links[LINK_ROUNDS];
    char transport[16];
    int finding_count;
    finding findings[FINDINGS_EACH];
} member;

typedef struct {
    member *members;
    int count;
    double usual; /* bits a second; 0 on one machine, where no link is judged */
} cluster;

typedef enum { OUTWARD, INWARD } direction;

static double rate_of(const cluster *all, int at, int round, direction way)
{
    const link_figures *link = &all->members[at].links[round];
    return link->peer < 0   ? 0
           : way == OUTWARD ? link->rate
                            : all->members[link->peer].links[round].rate;
}

static double best_rate(const cluster *all, int at, direction way)
{
    double best = 0;
    for (int round = 0; round < LINK_ROUNDS; round++)
        best = fmax(best, rate_of(all, at, round, way));
    return best;
}

/* One slow machine slows most of a small job's links, but only one machine's best. */
static double find_usual_rate(const cluster *all)
{
    double *rates = allocate((size_t)all->count, sizeof *rates);
    for (int at = 0; at < all->count; at++)
        rates[at] = best_rate(all, at, OUTWARD);
    qsort(rates, (size_t)all->count, sizeof *rates, compare_doubles);
    double usual = rates[all->count / 2];
    free(rates);
    return usual;
}

/* Two machines have one link, which cannot tell whose fault it is. */
static bool is_slow_machine(const cluster *all, int at, direction way)
{
    return all->count > 2 && best_rate(all, at, way) < SLOW_SHARE * all->usual;
}

static void print_machines(const cluster *all)
{
    sheet_begin("machines", "rank host processors instructions gpus interface address mtu "
                            "out_gbit_s in_gbit_s");
    for (int at = 0; at < all->count; at++) {
        const member *self = &all->members[at];
        const machine *facts = &self->machine;
        double out = best_rate(all, at, OUTWARD) / GIGA, in = best_rate(all, at, INWARD) / GIGA;
        sheet_number(self->rank, 0);
        sheet_text("%s", facts->host);
        sheet_number(facts->processors, 0);
        sheet_text("%s", facts->instructions);
        sheet_number(facts->gpus, 0);
        sheet_text("%s", facts->interface);
        sheet_text("%s", facts->address);
        sheet_number(facts->mtu, 0);
        sheet_number(out, 3);
        sheet_number(in, 3);
        if (is_slow_machine(all, at, OUTWARD) || is_slow_machine(all, at, INWARD))
            findings_add(FINDING_PROBLEM,
                         "the machine of rank %d (%s, %s) is slow: it sends %.3g and receives %.3g "
                         "Gbit/s, where %.3g is usual",
                         self->rank, facts->host, facts->address, out, in, all->usual / GIGA);
    }
    sheet_end();
}

static void print_links(const cluster *all, bool every_link)
{
    sheet_begin("links", "from to transport latency_us gbit_s result");
    for (int at = 0; at < all->count * LINK_ROUNDS; at++) {
        const member *from = &all->members[at / LINK_ROUNDS];
        const link_figures *link = &from->links[at % LINK_ROUNDS];
        bool slow = link->rate < SLOW_SHARE * all->usual;
        if (link->peer < 0 || !(slow || every_link || all->count <= LINK_ROUNDS + 1))
            continue;
        const member *to = &all->members[link->peer];
        sheet_number(from->rank, 0);
        sheet_number(to->rank, 0);
        sheet_text("%s", from->transport);
        sheet_number(link->latency * 1e6, 1);
        sheet_number(link->rate / GIGA, 3);
        sheet_text("%s", slow ? "slow" : "ok");
        if (slow && !is_slow_machine(all, at / LINK_ROUNDS, OUTWARD) &&
            !is_slow_machine(all, link->peer, INWARD))
            findings_add(FINDING_PROBLEM,
                         "the link from rank %d (%s) to rank %d (%s) is slow: %.3g Gbit/s, where "
                         "%.3g is usual",
                         from->rank, from->machine.host, to->rank, to->machine.host,
                         link->rate / GIGA, all->usual / GIGA);
    }
    sheet_end();
}

static void report_on(cluster *all, bool several_machines, bool every_link)
{
    for (int at = 0; at < all->count; at++)
        for (int i = 0; i < all->members[at].finding_count; i++)
            findings_adopt(&all->members[at].findings[i], all->members[at].machine.host);
    if (several_machines) {
        all->usual = find_usual_rate(all);
        print_machines(all);
    }
    print_links(all, every_link);
}

static void note_transport(void *context, const tutti_stat *stat)
{
    member *self = context;
    if (strcmp(stat->group, "sent") == 0)
        snprintf(self->transport, sizeof self->transport, "%s", stat->name);
}

static tutti_status take_part(tutti_comm *team, member *self, bool several_machines,
                              bool every_link)
{
    tutti_status status = links_measure(team, self->links);
    if (status == TUTTI_OK)
        status = tutti_stats(team, note_transport, self);
    if (status != TUTTI_OK)
        return status;
    if (several_machines)
        self->finding_count = findings_hand_over(self->findings, FINDINGS_EACH);
    cluster all = {.count = tutti_size(team)};
    if (self->rank == 0)
        all.members = allocate((size_t)all.count, sizeof *self);
    status = tutti_gather(team, self, all.members, sizeof *self, TUTTI_U8, 0, TUTTI_HOST);
    if (status == TUTTI_OK && all.members)
        report_on(&all, several_machines, every_link);
    free(all.members);
    return status;
}

void cluster_examine(tutti_comm *comm, const machine *here, bool every_link)
{
    int first = tutti_local_rank(comm) == 0;
    int machines;
    tutti_comm *team = NULL;
    tutti_status status =
        tutti_allreduce(comm, &first, &machines, 1, TUTTI_I32, TUTTI_SUM, TUTTI_HOST);
    if (status == TUTTI_OK)
        status = tutti_split(comm, first || machines == 1 ? 0 : TUTTI_NO_COLOR, 0, &team, NULL);
    if (status == TUTTI_OK && team)
        status = take_part(team, &(member){tutti_rank(comm), *here}, machines > 1, every_link);
    if (status != TUTTI_OK)
        findings_add(FINDING_PROBLEM, "cannot measure the links: %s", tutti_last_error());
    tutti_destroy(team);
}
