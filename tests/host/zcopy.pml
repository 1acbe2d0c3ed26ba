/* Zero copy under abort (src/host/zcopy.h). The sender's caller frees the buffer as soon as the
 * call returns. A thread must then never touch it; a process, whose mapping stays, must not
 * accept it. */
bool same_process;
bool posted, consumed, is_reading, failed, freed;

proctype sender()
{
    posted = true;
    if
#ifdef WITHOUT_WAIT_FOR_CONSUMED
    :: true
#endif
    :: consumed
    :: failed ->
#ifndef WITHOUT_AWAITING_READERS
        !same_process || !is_reading;
#endif
    fi;
    freed = true
}

proctype reader()
{
    bool stale;
    posted;
#ifndef WITHOUT_SETTING_FLAG
    is_reading = true;
#endif
    if
#ifndef WITHOUT_LOOK_BEFORE_READING
    :: failed
#endif
    :: else ->
        stale = freed;
        assert(!(same_process && stale))
    fi;
#ifndef WITHOUT_CLEARING_FLAG
    is_reading = false;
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
    atomic { run sender(); run reader() };
    if :: failed = true :: skip fi
}
