/* What a launcher tells a process, for the choices that come before tutti_init. */
#ifndef COMMON_LAUNCHED_H
#define COMMON_LAUNCHED_H

#include "tutti.h"

/* This process's number on its machine, or 0 if that is not known. */
static inline int launched_rank(void)
{
    int rank;
    tutti_launcher(NULL, &rank);
    return rank < 0 ? 0 : rank;
}

#endif
