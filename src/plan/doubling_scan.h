/* The halving-doubling algorithm's plan for scan and exscan, which only doubles. */
#ifndef TT_PLAN_DOUBLING_SCAN_H
#define TT_PLAN_DOUBLING_SCAN_H

#include "plan/builder.h"

void tt_doubling_scan(tt_builder *builder);

#endif
