/* The event loop with handlers that stop, wake and outlive each other. */
#include "base/loop.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include "base/descriptor.h"
#include "support/jobs.h"
#include "support/resources.h"

#define LOOP (&tt_control_loop)
#define HANDLERS 8
#define THREADS 4
#define ROUNDS 300

/* With the lock held. */
#define AWAIT(condition)                                                                           \
    for (int64_t until = tt_now() + 60 * TT_SECOND; !(condition);)                                 \
    CHECK(tt_loop_wait(LOOP, until) || (condition))

typedef struct {
    tt_handler handler;
    tt_descriptor event;
    int calls;
    int position; /* of its last call, among all handlers' */
} probe;

static int total_calls;

static void enter(void)
{
    tt_loop_lock(LOOP);
    CHECK_OK(tt_loop_retain(LOOP));
}

static void leave(void)
{
    tt_loop_release(LOOP);
    tt_loop_unlock(LOOP);
}

static void count(void *owner)
{
    probe *self = owner;
    self->calls++;
    self->position = total_calls++;
    tt_loop_notify(LOOP);
}

static void count_tick(void *owner, int64_t elapsed)
{
    CHECK(elapsed >= 0 && elapsed <= TT_MAX_ELAPSED);
    count(owner);
}

static void prepare(probe *self)
{
    *self = (probe){{LOOP, self, .expired = count, .tick = count_tick}, TT_DESCRIPTOR_CLOSED};
}

/* With the lock held. Afterwards the loop has dispatched all that was due. */
static void await_ticks(int ticks)
{
    probe ticker;
    prepare(&ticker);
    tt_handler_set_period(&ticker.handler, TT_TICK);
    AWAIT(ticker.calls >= ticks);
    tt_handler_stop(&ticker.handler);
}

static void run_threads(void *(*body)(void *))
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, body, NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

/* ---- Handlers that stop each other ---- */

typedef enum { BY_EVENT, BY_TIMER, BY_TICK, BY_WAKE, TRIGGERS } trigger;

static probe *group[HANDLERS];

static void free_group(void *owner)
{
    CHECK(group[0]);
    count(owner);
    for (int i = 0; i < HANDLERS; i++) {
        tt_handler_stop(&group[i]->handler);
        tt_descriptor_close(&group[i]->event);
        free(group[i]);
        group[i] = NULL;
    }
}

static void free_group_when_ready(void *owner, uint32_t events)
{
    CHECK(events == EPOLLIN);
    free_group(owner);
}

static void free_group_at_tick(void *owner, int64_t elapsed)
{
    (void)elapsed;
    free_group(owner);
}

/* All are due in one pass, since the lock is held while they are set up. */
static void first_handler_frees_the_rest(trigger how)
{
    enter();
    for (int i = 0; i < HANDLERS; i++) {
        probe *self = group[i] = malloc(sizeof *self);
        CHECK(self);
        *self = (probe){{LOOP, self, free_group_when_ready, free_group, free_group_at_tick}};
        CHECK(tt_descriptor_event(&self->event));
        CHECK(tt_handler_watch(&self->handler, self->event.number, EPOLLIN));
        if (how == BY_EVENT)
            CHECK(eventfd_write(self->event.number, 1) == 0);
        else if (how == BY_TIMER)
            tt_handler_set_timer(&self->handler, 0);
        else if (how == BY_TICK)
            tt_handler_set_period(&self->handler, TT_TICK);
        else
            tt_handler_wake(&self->handler);
    }
    AWAIT(!group[0]);
    await_ticks(2);
    leave();
}

/* ---- Timers ---- */

static void timers_expire_in_order(void)
{
    static const int order[HANDLERS] = {3, 0, 7, 5, 1, 6, 2, 4};
    probe probes[HANDLERS];
    enter();
    int64_t start = tt_now();
    for (int i = 0; i < HANDLERS; i++) {
        prepare(&probes[i]);
        tt_handler_set_timer(&probes[i].handler, 1000 * TT_SECOND);
    }
    for (int i = 0; i < HANDLERS; i++)
        tt_handler_set_timer(&probes[order[i]].handler, 10 * TT_MILLISECOND * order[i]);
    tt_handler_cancel_timer(&probes[5].handler);
    /* This thread may have been preempted between two of them. */
    int64_t due[HANDLERS];
    for (int i = 0; i < HANDLERS; i++)
        due[i] = probes[i].handler.due;

    int before = total_calls;
    AWAIT(total_calls - before >= HANDLERS - 1);
    CHECK(tt_now() - start >= 70 * TT_MILLISECOND);
    await_ticks(1);
    for (int i = 0; i < HANDLERS; i++) {
        CHECK(probes[i].calls == (i != 5));
        for (int j = 0; j < HANDLERS; j++)
            CHECK(due[i] == 0 || due[i] >= due[j] || probes[i].position < probes[j].position);
    }
    leave();
}

static void set_again(void *owner)
{
    tt_handler_set_timer(&((probe *)owner)->handler, 0);
}

static void repeating_timer_lets_others_run(void)
{
    probe self = {{LOOP, &self, .expired = set_again}};
    enter();
    set_again(&self);
    await_ticks(2);
    tt_handler_stop(&self.handler);
    leave();
}

/* ---- Other threads. Nothing ticks, so only a wake-up ends the loop's sleep. ---- */

typedef struct {
    tt_handler handler;
    _Atomic int stored; /* relaxed: the wake-up must order it */
    int seen;
} mailbox;

static void read_mailbox(void *owner, int64_t elapsed)
{
    mailbox *self = owner;
    CHECK(elapsed == 0);
    self->seen = atomic_load_explicit(&self->stored, memory_order_relaxed);
    tt_loop_notify(LOOP);
}

static void *wake_without_the_lock(void *unused)
{
    mailbox self = {{LOOP, &self, .tick = read_mailbox}};
    for (int round = 1; round <= ROUNDS; round++) {
        for (int value = 3 * round - 2; value <= 3 * round; value++) {
            atomic_store_explicit(&self.stored, value, memory_order_relaxed);
            tt_handler_wake(&self.handler);
        }
        tt_loop_lock(LOOP);
        AWAIT(self.seen == 3 * round);
        tt_handler_stop(&self.handler);
        tt_loop_unlock(LOOP);
    }
    return unused;
}

static void no_wake_up_is_lost(void)
{
    enter();
    tt_loop_unlock(LOOP);
    run_threads(wake_without_the_lock);
    tt_loop_lock(LOOP);
    leave();
}

/* ---- The thread's lifetime ---- */

static void release_loop(void *owner)
{
    count(owner);
    tt_loop_release(LOOP);
}

/* With the lock held. */
static void release_from_a_handler(void)
{
    probe self = {{LOOP, &self, .expired = release_loop}};
    tt_handler_set_timer(&self.handler, 0);
    AWAIT(self.calls == 1);
}

static void last_release_ends_the_thread(bool from_handler)
{
    resources before = resources_count();
    enter();
    CHECK(resources_count().threads == before.threads + 1);
    if (from_handler)
        release_from_a_handler();
    else
        tt_loop_release(LOOP);
    tt_loop_unlock(LOOP);
    CHECK(resources_count().descriptors == before.descriptors);
}

/* One thread's retain often comes while another is joining the loop's previous thread. */
static void *start_and_stop(void *unused)
{
    for (int round = 0; round < ROUNDS; round++) {
        probe self;
        prepare(&self);
        enter();
        tt_handler_wake(&self.handler);
        AWAIT(self.calls == 1);
        if (round % 8 == 0)
            release_from_a_handler();
        else
            tt_loop_release(LOOP);
        tt_loop_unlock(LOOP);
        sleep_microseconds(round % 4 * 50L);
    }
    return unused;
}

/* ---- Forks ---- */

static void child_starts_with_an_empty_loop(void)
{
    resources before = resources_count();
    probe inherited;
    prepare(&inherited);
    enter();
    CHECK(tt_descriptor_event(&inherited.event));
    int number = inherited.event.number;
    tt_handler_set_period(&inherited.handler, TT_TICK);
    tt_loop_unlock(LOOP);

    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK(inherited.event.number == -1 && fcntl(number, F_GETFD) == -1);
        CHECK(resources_count().descriptors == before.descriptors);
#ifndef __SANITIZE_THREAD__ /* it allows no thread after such a fork */
        int calls = inherited.calls;
        enter();
        await_ticks(2);
        CHECK(inherited.calls == calls);
        leave();
#endif
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);

    tt_loop_lock(LOOP);
    int calls = inherited.calls;
    AWAIT(inherited.calls > calls);
    tt_handler_stop(&inherited.handler);
    tt_descriptor_close(&inherited.event);
    leave();
}

int main(void)
{
    resources before = resources_count();
    for (int from_handler = 0; from_handler <= 1; from_handler++) {
        last_release_ends_the_thread(from_handler);
        CHECK(resources_return_to(before));
    }
    for (trigger how = 0; how < TRIGGERS; how++)
        first_handler_frees_the_rest(how);
    timers_expire_in_order();
    repeating_timer_lets_others_run();
    no_wake_up_is_lost();
    run_threads(start_and_stop);
    CHECK(resources_return_to(before));
    child_starts_with_an_empty_loop();
    CHECK(resources_return_to(before));
    return 0;
}
