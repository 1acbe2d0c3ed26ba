/* This process acts as a PMI-1 launcher that misbehaves, for a child. */
#include <sys/socket.h>
#include <sys/wait.h>

#include "support/common.h"

#define GREETED "cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=job\n"
#define RELEASED GREETED "cmd=barrier_out\n"

typedef struct {
    const char *replies;
    bool hangs_up;
    tutti_status status;
    const char *message;
} script;

static void run_rank(const script *test, int channel)
{
    char number[16];
    snprintf(number, sizeof number, "%d", channel);
    set_variable("PMI_FD", number);
    set_variable("PMI_RANK", "1");
    set_variable("PMI_SIZE", "2");
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = test->status == TUTTI_ERR_TIMEOUT ? 0.2 : 60;
    config.nonblocking = 1;
    tutti_comm *comm;
    tutti_init(&comm, &config);
    if (test->status == TUTTI_ERR_ABORTED)
        CHECK_OK(tutti_abort(comm));
    CHECK_REFUSED(tutti_sync(comm), test->status, test->message);
    CHECK(!strstr(tutti_last_error(), "5ec2e7"));
    tutti_destroy(comm);
    _exit(0);
}

static void perform(const script *test)
{
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(write(ends[0], test->replies, strlen(test->replies)) >= 0);
    if (test->hangs_up)
        CHECK(shutdown(ends[0], SHUT_WR) == 0);
    pid_t rank = fork();
    if (rank == 0)
        run_rank(test, ends[1]);
    int status;
    CHECK(waitpid(rank, &status, 0) == rank && status == 0);
    close(ends[0]);
    close(ends[1]);
}

int main(void)
{
    char endless[5000] = "";
    memset(endless, 'x', sizeof endless - 1);
    const script scripts[] = {
        {"", true, TUTTI_ERR_SYSTEM, "hung up on PMI_FD"},
        {"cmd=response_to_init rc=-1\n", false, TUTTI_ERR_SYSTEM, "rc=-1"},
        {"\n", false, TUTTI_ERR_SYSTEM, "no good response_to_init"},
        {endless, false, TUTTI_ERR_SYSTEM, "a line of over"},
        {"cmd=response_to_init\ncmd=my_kvsname kvsname\n", false, TUTTI_ERR_SYSTEM, "my_kvsname"},
        {GREETED "cmd=barrier", true, TUTTI_ERR_SYSTEM, "hung up"},
        {GREETED, false, TUTTI_ERR_TIMEOUT, "not all 2 ranks have called"},
        {GREETED, false, TUTTI_ERR_ABORTED, "aborted"},
        {RELEASED "cmd=get_result rc=1 value=5ec2e7\n", false, TUTTI_ERR_SYSTEM, "get_result"},
        {RELEASED "cmd=get_result rc=0 value=5ec2e7\n", false, TUTTI_ERR_SYSTEM, "damaged id"},
        {RELEASED " cmd=get_result  value=none \n", false, TUTTI_ERR_PEER_LOST, "rank 0 cannot"}};
    for (size_t i = 0; i < sizeof scripts / sizeof *scripts; i++)
        perform(&scripts[i]);
    return 0;
}
