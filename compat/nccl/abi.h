/* NCCL 2.32's binary interface. */
#ifndef NCCL_ABI_H
#define NCCL_ABI_H

#include "types.h"

#include "functions.h"

#endif
