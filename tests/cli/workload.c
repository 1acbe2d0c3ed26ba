/* The benchmark's check must be able to fail, and its sizes must read as they were meant. */
#include <stdlib.h>

#include "cli/shell.h"
#include "common/parse.h"
#include "common/workload.h"

static int status_of_check(const workload *work, buffers memory)
{
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        workload_check(work, memory, "this test, on purpose,");
        _exit(0);
    }
    return shell_wait(pid);
}

static void test_wrong_results_are_caught(void)
{
    enum { BYTES = 20000 };
    static char in[2 * BYTES], out[2 * BYTES];
    buffers memory = {in, out};
    tutti_comm *comm;
    CHECK_OK(tutti_init(&comm, NULL));
    workload *work = workload_create(operation_parse("allreduce"), comm, TUTTI_F32, TUTTI_SUM, 1);
    workload_resize(work, BYTES);
    workload_write(work, memory);
    call c = workload_call(work, memory, 0);
    CHECK_OK(work->operation->issue(&c));
    CHECK_OK(tutti_destroy(comm));
    CHECK(status_of_check(work, memory) == 0);
    out[BYTES - 1] ^= 1;
    CHECK(status_of_check(work, memory) == 1);
    out[BYTES - 1] ^= 1;
    /* After new input, the previous round's result is wrong. */
    workload_write(work, memory);
    CHECK(status_of_check(work, memory) == 1);
    free(work);
}

static void test_sizes(void)
{
    static const size_t expected[] = {8,    8,       4096, 1536, 8 << 20, 8 << 20, 1 << 30,
                                      1000, 1 << 10, 4096, 16,   32,      64};
    size_list sizes;
    parse_sizes("8,8 B, 4k,1.5KiB ,8MB,8 mib,1G,1e3,1K:8K:4,16-100", SIZE_MAX, &sizes);
    CHECK(sizes.count * sizeof(size_t) == sizeof expected);
    CHECK(memcmp(sizes.bytes, expected, sizeof expected) == 0);
    CHECK(parse_seconds("", "250 ms") == 0.25 && parse_seconds("", "2S") == 2);
}

int main(void)
{
    test_wrong_results_are_caught();
    test_sizes();
    return 0;
}
