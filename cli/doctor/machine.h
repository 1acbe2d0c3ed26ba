/* Reports what this machine offers. */
#ifndef CLI_DOCTOR_MACHINE_H
#define CLI_DOCTOR_MACHINE_H

#include "doctor/diagnostics.h"

/* What is worth comparing between machines. Plain bytes. */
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

/* A part of the above. */
void machine_inspect_gpus(machine *self);

#endif
