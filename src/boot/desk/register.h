/* A desk's register of the meetings that it is arranging. The switchboard's lock is held. */
#ifndef TT_BOOT_REGISTER_H
#define TT_BOOT_REGISTER_H

#include "boot/wire/wire.h"

typedef struct {
    tt_party party;
    struct tt_session *sessions;
} tt_register;

extern const tt_role tt_register_role;

/* Tells all who are waiting to check in again. */
void tt_register_clear(tt_register *book);

#endif
