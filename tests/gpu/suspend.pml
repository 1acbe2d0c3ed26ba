/* Suspend and resume between two ranks (src/comm/suspend.c). Each owns a block, which the other's
 * kernels write. Threads of one process share the owner's mapping. */
bool in_one_process;
bool has_memory[2] = true, has_contents[2] = true, maps_peer[2] = true, is_sent[2], is_writing[2];
byte barriers[2];

inline barrier()
{
    barriers[rank]++;
    barriers[peer] >= barriers[rank]
}

proctype member(byte rank)
{
    byte peer = 1 - rank;
    byte cycle;
    for (cycle : 1 .. 2) {
        is_writing[rank] = true;
        assert(maps_peer[rank] && has_memory[peer] && has_contents[peer]);
        is_writing[rank] = false;
#ifndef WITHOUT_BARRIER_BEFORE_RELEASE
        barrier();
#endif
        assert(!is_writing[peer]); /* or the saved contents would miss its writes */
        has_contents[rank] = false;
        maps_peer[rank] = false;
        has_memory[rank] = false;
#ifndef WITHOUT_BARRIER_AFTER_RELEASE
        barrier();
#endif
        assert(!maps_peer[peer]); /* the block is free */

        has_memory[rank] = true;
        has_contents[rank] = true;
#ifndef WITHOUT_BARRIER_AFTER_RESTORING
        barrier();
#endif
        is_sent[rank] = true;
        if
        :: in_one_process -> assert(has_memory[peer])
        :: !in_one_process && is_sent[peer] -> is_sent[peer] = false
        fi;
        maps_peer[rank] = true;
        barrier() /* so that a rank which fails to map fails both calls */
    }
}

init
{
    atomic {
        if :: in_one_process = true :: skip fi;
        run member(0);
        run member(1)
    }
}
