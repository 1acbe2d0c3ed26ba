/* Real lanes under a transport's fuzz target, with no team. Every message that gets through is read
 * to its end, and answered. */
#ifndef TESTS_TRANSPORT_FUZZ_LANES_H
#define TESTS_TRANSPORT_FUZZ_LANES_H

#include "transport/remote_state.h"

#define FUZZ_PEER 1
#define FUZZ_DUE_BYTES 8

typedef struct {
    tt_remote remote; /* first */
    tt_remote_pair *pairs[1 + FUZZ_PEER];
    char places[TT_REMOTE_LANES][FUZZ_DUE_BYTES];
    bool broken;
} fuzz_lanes;

void fuzz_lanes_open(fuzz_lanes *lanes);
void fuzz_lanes_execute(fuzz_lanes *lanes);
void fuzz_lanes_close(fuzz_lanes *lanes);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

#endif
