/* A loan under abort (src/host/zcopy.h). The lender's caller frees the buffer as soon as the call
 * returns. A thread must then never touch it; a process, whose mapping stays, must not accept it. */
bool same_process;
bool posted, consumed, borrowing, failed, freed;

proctype lender()
{
    posted = true;
    if
#ifdef WITHOUT_WAIT_FOR_RETURN
    :: true
#endif
    :: consumed
    :: failed ->
#ifndef WITHOUT_RECALL
        !same_process || !borrowing;
#endif
    fi;
    freed = true
}

proctype borrower()
{
    bool stale;
    posted;
#ifndef WITHOUT_MARK
    borrowing = true;
#endif
    if
#ifndef WITHOUT_LOOK_BEFORE_READING
    :: failed
#endif
    :: else ->
        stale = freed;
        assert(!(same_process && stale))
    fi;
#ifndef WITHOUT_UNMARK
    borrowing = false;
#endif
    if
#ifndef WITHOUT_LOOK_AFTER_READING
    :: failed
#endif
    :: else ->
        assert(!stale);
        consumed = true
    fi
}

init
{
    if :: same_process = true :: same_process = false fi;
    atomic { run lender(); run borrower() };
    if :: failed = true :: skip fi
}
