/* Which of a contact's addresses are worth trying from here, and in what order. */
#ifndef TT_NET_DIAL_TARGET_H
#define TT_NET_DIAL_TARGET_H

#include "net/ip.h"

#define TT_MAX_DIAL_TARGETS 24

typedef struct {
    tt_sockaddr address;
    const char *skip_reason; /* NULL if it is to be tried */
    bool has_answered;       /* that host has answered here before, so its refusal is final */
    bool is_first_choice;    /* of its contact */
    bool binds; /* to the dial's source, in place of the one that the kernel would pick */
} tt_dial_target;

typedef struct {
    int count;
    tt_dial_target items[TT_MAX_DIAL_TARGETS];
} tt_dial_targets;

/* Whether the service is known to be in this network namespace. Sends nothing. */
bool tt_contact_is_local(const tt_contact *contact);

/* Both need the control loop's lock. The second is for a target that has answered. */
tutti_status tt_dial_targets_select(const tt_contact *contact, bool loopback_only,
                                    const tt_ip *source, tt_dial_targets *targets);
void tt_dial_target_remember(const tt_contact *contact, const tt_dial_target *target,
                             bool first_choice_responded);

#endif
