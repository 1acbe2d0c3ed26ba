/* A forked child has its own copy of tutti_alloc's host memory, as of the fork. */
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "support/jobs.h"

#define MIB ((size_t)1 << 20)

static unsigned char *allocate(size_t bytes, int value)
{
    void *buffer = NULL;
    CHECK_OK(tutti_alloc(&buffer, bytes, TUTTI_MEMORY_HOST));
    memset(buffer, value, bytes);
    return buffer;
}

static bool is_all(const unsigned char *buffer, size_t bytes, int value)
{
    return buffer[0] == value && memcmp(buffer, buffer + 1, bytes - 1) == 0;
}

typedef struct {
    pid_t pid; /* 0 in the child */
    int gate;
} child;

/* The child returns only once its parent has called finish. */
static child fork_paused(void)
{
    int gate[2];
    CHECK(pipe(gate) == 0);
    pid_t pid = fork();
    char byte;
    CHECK(pid > 0 || (pid == 0 && read(gate[0], &byte, 1) == 1));
    close(gate[0]);
    return (child){pid, gate[1]};
}

static void finish(child paused)
{
    int status;
    CHECK(write(paused.gate, "", 1) == 1 && close(paused.gate) == 0);
    CHECK(waitpid(paused.pid, &status, 0) == paused.pid && status == 0);
}

/* Reads a size that a file of /proc gives in KiB. */
static size_t read_size(const char *path, const char *label)
{
    FILE *file = fopen(path, "re");
    CHECK(file);
    char line[256];
    while (fgets(line, sizeof line, file) && strncmp(line, label, strlen(label)) != 0)
        continue;
    CHECK(!feof(file) && fclose(file) == 0);
    return strtoull(line + strlen(label), NULL, 10) << 10;
}

static size_t private_bytes(void)
{
    return read_size("/proc/self/status", "RssAnon:");
}

/* Forks in a row, with writes between them, while a peer reads the buffer in place. */
static void neither_sees_the_other(const rank_context *self)
{
    size_t bytes = (size_t)job_argument(self);
    unsigned char *buffer = allocate(bytes, 0);
    child children[3];
    for (int i = 0; i < 3; i++) {
        memset(buffer, i + self->rank, bytes);
        CHECK_OK(
            tutti_allreduce(self->comm, buffer, buffer, bytes, TUTTI_U8, TUTTI_MAX, TUTTI_HOST));
        children[i] = fork_paused();
        if (children[i].pid != 0)
            continue;
        CHECK(is_all(buffer, bytes, i + self->size - 1));
        child grandchild = fork_paused();
        CHECK(is_all(buffer, bytes, i + self->size - 1));
        memset(buffer, 99, bytes);
        if (grandchild.pid != 0)
            finish(grandchild);
        CHECK_OK(tutti_free(buffer));
        _exit(0);
    }
    memset(buffer, 10 + self->rank, bytes);
    for (int i = 0; i < 3; i++)
        finish(children[i]);
    CHECK(is_all(buffer, bytes, 10 + self->rank));
    CHECK_OK(tutti_allreduce(self->comm, buffer, buffer, bytes, TUTTI_U8, TUTTI_MAX, TUTTI_HOST));
    CHECK(is_all(buffer, bytes, 10 + self->size - 1));
    CHECK_OK(tutti_free(buffer));
}

static void copies_take_little_memory(const rank_context *self)
{
    if (self->rank == 0) {
        void *untouched;
        CHECK_OK(tutti_alloc(&untouched, 512 * MIB, TUTTI_MEMORY_HOST));
        ((char *)untouched)[300 * MIB] = 7;
        unsigned char *buffer = allocate(32 * MIB, 1);
        size_t before = private_bytes();
        child copier = fork_paused();
        if (copier.pid == 0) {
            CHECK(((char *)untouched)[300 * MIB] == 7 && private_bytes() < before + 48 * MIB);
            _exit(0);
        }
        finish(copier);
        while (private_bytes() > before + 16 * MIB)
            sleep_ms(50);
        CHECK_OK(tutti_free(buffer));
        CHECK_OK(tutti_free(untouched));
    }
    CHECK_OK(checked_sum(self->comm, 1));
}

static void no_room_for_a_copy(const rank_context *self)
{
    (void)self;
    unsigned char *buffer = allocate(32 * MIB, 1);
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_AS, &limit) == 0);
    limit.rlim_cur = read_size("/proc/self/status", "VmSize:") + 16 * MIB;
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    child writer = fork_paused();
    if (writer.pid == 0) {
        CHECK(is_all(buffer, 32 * MIB, 1));
        memset(buffer, 2, 32 * MIB);
        _exit(0);
    }
    finish(writer);
    CHECK(is_all(buffer, 32 * MIB, 1));
    CHECK_OK(tutti_free(buffer));
}

int main(void)
{
    START_JOB(neither_sees_the_other, 1, .argument = 100);
    START_JOB(neither_sees_the_other, 1, .argument = 100001);
    START_JOB(neither_sees_the_other, 2, .argument = 1000001);
    if (UNDER_SANITIZER) {
        puts("skipped: the cases that count memory, since a sanitizer takes its own");
    } else {
        START_JOB(copies_take_little_memory, 2);
        START_JOB(no_room_for_a_copy, 1);
    }
    jobs_wait();
    return 0;
}
