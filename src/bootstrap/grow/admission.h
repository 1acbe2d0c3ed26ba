/* A member's side of growing: whether newcomers wait, and the connections to them.
 *
 * A newcomer on one of the job's machines binds a marker and a socket of its own (job.h), so no
 * rank has to listen for it, and any rank can see it. One on another machine connects to a service,
 * which each machine's first rank runs. That rank also speaks to its machine's newcomers. */
#ifndef TT_BOOTSTRAP_GROW_ADMISSION_H
#define TT_BOOTSTRAP_GROW_ADMISSION_H

#include "bootstrap/grow/link.h"
#include "control/team.h"

typedef struct tt_admission tt_admission;

/* Both arguments outlive it. A machine that cannot run the service logs why, and goes without. */
tutti_status tt_admission_open(const tt_team *team, const tt_job *job, tt_admission **admission);

/* Takes NULL. */
void tt_admission_close(tt_admission *admission);

/* Whether any newcomer waits at this machine. */
bool tt_admission_probe(const tt_admission *admission);

/* After an ask that was answered with yes, but found nobody. */
void tt_admission_pause(tt_admission *admission);

/* For a team on one machine: whether this ask admits, as in asks.h. */
bool tt_admission_ask(tt_admission *admission);

typedef struct {
    int32_t count;
    int32_t spans_machines; /* one of them shares no memory with this rank */
} tt_claims;

/* For a machine's first rank: up to `most` newcomers that reply promptly, and now wait for it.
 * All ranks have had the ask's answer, and make no other before they have heard from this one. */
tt_claims tt_admission_claim(tt_admission *admission, int most);

/* Grants the first `count` of them the ranks from `grant.rank` on. The rest go on waiting. */
void tt_admission_grant_ranks(tt_admission *admission, int count, tt_admission_grant grant);

/* A rank that was granted, and whose newcomer has hung up; or -1. */
int tt_admission_find_loss(tt_admission *admission);

/* Hangs up on the claimed ones. */
void tt_admission_release(tt_admission *admission);

#endif
