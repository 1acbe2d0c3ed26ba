/* A rank that follows a script, for the tests of traces and of `tutti status`.
 *
 *     scripted_rank [threads:N] [RANK@]STEP[:NUMBER]...
 *
 * With `RANK@`, only that rank takes the step. `name:N` takes the name from the variable NAME_N. */
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#include "support/check.h"

#define MOST_THREADS 8

typedef struct {
    char **script;
    tutti_id id;
    int threads;
    int rank;
    tutti_comm *comm;
    tutti_comm *first;
} rank_script;

static tutti_status sum(tutti_comm *comm, size_t count)
{
    float *data = calloc(count + 1, sizeof *data);
    tutti_status status =
        tutti_allreduce(comm, data, data, count, TUTTI_F32, TUTTI_SUM, TUTTI_HOST);
    free(data);
    return status;
}

static void nap(long milliseconds)
{
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}

static void await_go(void)
{
    while (access("go", F_OK) != 0)
        nap(10);
}

static void fork_a_child(void)
{
    if (fork() != 0)
        return;
    await_go();
    _exit(0);
}

/* Fusable sums, and a message to and from every rank. */
static void group(tutti_comm *comm, bool in_background)
{
    static _Thread_local float data[5 + 2 * MOST_THREADS];
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < 5; i++)
        CHECK_OK(tutti_allreduce(comm, data + i, data + i, 1, TUTTI_F32, TUTTI_SUM, TUTTI_HOST));
    for (int peer = 0; peer < tutti_size(comm); peer++) {
        CHECK_OK(tutti_send(comm, data + 5 + peer, 1, TUTTI_F32, peer, TUTTI_HOST));
        CHECK_OK(tutti_recv(comm, data + 5 + MOST_THREADS + peer, 1, TUTTI_F32, peer, TUTTI_HOST));
    }
    tutti_request *request = NULL;
    CHECK_OK(in_background ? tutti_group_end_async(&request) : tutti_group_end());
    CHECK(!request || tutti_wait(request) == TUTTI_OK);
}

/* The same ranks in reverse, by an id. */
static void rejoin(rank_script *self)
{
    tutti_id id;
    CHECK_OK(tutti_id_create(&id));
    CHECK_OK(tutti_broadcast(self->first, &id, &id, sizeof id, TUTTI_U8, 0, TUTTI_HOST));
    int size = tutti_size(self->first);
    CHECK_OK(tutti_init_rank(&self->comm, &id, size - 1 - self->rank, size, NULL));
}

static void set_name(tutti_comm *comm, long number)
{
    char variable[32];
    snprintf(variable, sizeof variable, "NAME_%ld", number);
    CHECK_OK(tutti_set_name(comm, getenv(variable)));
}

static void print_stat(void *context, const tutti_stat *stat)
{
    printf("%d %s %s %zu\n", *(int *)context, stat->group, stat->name, (size_t)stat->bytes);
}

static bool run_call(rank_script *self, const char *step, long number)
{
    tutti_comm *comm = self->comm;
    if (strcmp(step, "sums") == 0)
        for (long i = 0; i < number; i++)
            CHECK_OK(sum(comm, 2));
    else if (strcmp(step, "sum") == 0)
        CHECK_OK(sum(comm, (size_t)number));
    else if (strcmp(step, "failing_sum") == 0)
        CHECK(sum(comm, (size_t)number) != TUTTI_OK);
    else if (strcmp(step, "barrier") == 0)
        CHECK_OK(tutti_barrier(comm, TUTTI_HOST));
    else if (strcmp(step, "first_barrier") == 0)
        CHECK_OK(tutti_barrier(self->first, TUTTI_HOST));
    else if (strcmp(step, "recv") == 0)
        tutti_recv(comm, &(char){0}, 1, TUTTI_U8, (int)number, TUTTI_HOST);
    else if (strcmp(step, "group") == 0)
        group(comm, number);
    else if (strcmp(step, "split") == 0)
        CHECK_OK(tutti_split(comm, self->rank % 2, -self->rank, &self->comm, NULL));
    else if (strcmp(step, "rejoin") == 0)
        rejoin(self);
    else if (strcmp(step, "name") == 0)
        set_name(comm, number);
    else if (strcmp(step, "stats") == 0)
        CHECK_OK(tutti_stats(comm, print_stat, &self->rank));
    else
        return false;
    return true;
}

static void run_step(rank_script *self, const char *step, long number)
{
    if (strcmp(step, "nap") == 0)
        nap(number);
    else if (strcmp(step, "signal") == 0)
        raise((int)number);
    else if (strcmp(step, "await") == 0)
        await_go();
    else if (strcmp(step, "fork") == 0)
        fork_a_child();
    else
        CHECK(run_call(self, step, number));
}

static void *run_script(void *context)
{
    rank_script *self = context;
    tutti_status status =
        self->threads ? tutti_init_rank(&self->first, &self->id, self->rank, self->threads, NULL)
                      : tutti_init(&self->first, NULL);
    CHECK_OK(status);
    self->comm = self->first;
    self->rank = tutti_rank(self->first);
    for (char **word = self->script; *word; word++) {
        const char *at = strchr(*word, '@');
        const char *colon = strchr(*word, ':');
        const char *start = at ? at + 1 : *word;
        char step[32];
        snprintf(step, sizeof step, "%.*s", (int)strcspn(start, ":"), start);
        if (!at || strtol(*word, NULL, 10) == self->rank)
            run_step(self, step, colon ? strtol(colon + 1, NULL, 10) : 0);
    }
    if (self->comm != self->first)
        CHECK_OK(tutti_destroy(self->comm));
    CHECK_OK(tutti_destroy(self->first));
    return NULL;
}

int main(int argc, char **argv)
{
    setlocale(LC_ALL, "");
    if (argc < 2 || strncmp(argv[1], "threads:", strlen("threads:")) != 0)
        return run_script(&(rank_script){argv + 1}) != NULL;
    int count = (int)strtol(argv[1] + strlen("threads:"), NULL, 10);
    CHECK(count <= MOST_THREADS);
    rank_script scripts[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    tutti_id id;
    CHECK_OK(tutti_id_create(&id));
    for (int rank = 0; rank < count; rank++) {
        scripts[rank] = (rank_script){argv + 2, id, count, rank};
        CHECK(pthread_create(&threads[rank], NULL, run_script, &scripts[rank]) == 0);
    }
    for (int rank = 0; rank < count; rank++)
        CHECK(pthread_join(threads[rank], NULL) == 0);
    return 0;
}
