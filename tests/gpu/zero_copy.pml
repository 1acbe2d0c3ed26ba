/* A loan between kernels (src/gpu/kernel/step.h and staged.h). A sender that is told to give up
 * cannot wait for its reader, so it revokes the loan before its stream overwrites the buffer. */
bool posted, consumed, revoked, overwritten;

active proctype sender()
{
    posted = true;
    if
#ifndef WITHOUT_WAIT_FOR_RETURN
    :: consumed
#else
    :: true
#endif
    :: true -> /* the host's verdict may come at any time */
#ifdef WITHOUT_FENCE_AFTER_REVOKING
        overwritten = true;
#endif
        revoked = true
    fi;
    overwritten = true
}

active proctype receiver()
{
    bool stale;
    posted;
    if
    :: revoked
    :: else ->
        stale = overwritten;
        if
#ifndef WITHOUT_LOOK_AFTER_READING
        :: revoked
#endif
        :: else ->
            assert(!stale);
            consumed = true
        fi
    fi
}
