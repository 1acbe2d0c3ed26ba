/* Reports what this machine offers. */
#ifndef CLI_DOCTOR_MACHINE_H
#define CLI_DOCTOR_MACHINE_H

#include "doctor/diagnostics.h"

/* What rank 0 compares between machines. It is sent as bytes, so it has no pointers. */
typedef struct {
    char host[HOST_BYTES];
    char instructions[16];
    char interface[16]; /* the first choice */
    char address[48];
    int mtu;        /* -1 if unknown */
    int processors; /* online */
    int gpus;
    int usable_gpus;
} machine;

/* `self` starts as zeros. */
void machine_inspect(machine *self);

/* Called by machine_inspect. */
void machine_inspect_gpus(machine *self);

#endif
