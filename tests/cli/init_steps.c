/* A rank under `tutti run`. Each word of its command line is a step, for all ranks or, after "2@",
 * for one. Each init prints how it ended. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>

#include "support/check.h"

static int rank, size;

static void await_file(const char *name)
{
    while (access(name, F_OK) != 0)
        usleep(5000);
}

static void report(tutti_status status, tutti_comm *comm)
{
    int faulty_rank = -1;
    tutti_faulty_ranks(comm, &faulty_rank, 1);
    printf("%s %d: %s\n", tutti_status_name(status), faulty_rank, status ? tutti_last_error() : "");
    fflush(stdout);
    tutti_destroy(comm);
}

static void init(double timeout)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = timeout;
    tutti_comm *comm;
    tutti_status status = tutti_init(&comm, &config);
    report(status, comm);
}

/* As the drop-in and the PyTorch backend do. */
static void init_with_own_id(void)
{
    tutti_id id;
    if (rank == 0) {
        CHECK_OK(tutti_id_create(&id));
        int file = creat("new-id", 0600);
        CHECK(write(file, &id, sizeof id) == sizeof id && close(file) == 0);
        CHECK(rename("new-id", "id") == 0);
    }
    await_file("id");
    int file = open("id", O_RDONLY);
    CHECK(read(file, &id, sizeof id) == sizeof id && close(file) == 0);
    tutti_comm *comm;
    tutti_status status = tutti_init_rank(&comm, &id, rank, size, NULL);
    report(status, comm);
}

static void run_step(const char *step)
{
    if (strcmp(step, "init") == 0)
        init(0);
    else if (strcmp(step, "init-briefly") == 0)
        init(0.05);
    else if (strcmp(step, "init-with-own-id") == 0)
        init_with_own_id();
    else if (strcmp(step, "exit") == 0)
        exit(0);
    else if (strcmp(step, "kill") == 0)
        raise(SIGKILL);
    else if (strcmp(step, "sleep") == 0)
        usleep(300000);
    else if (strncmp(step, "signal:", strlen("signal:")) == 0)
        CHECK(close(creat(strchr(step, ':') + 1, 0600)) == 0);
    else if (strncmp(step, "await:", strlen("await:")) == 0)
        await_file(strchr(step, ':') + 1);
    else
        FAIL("\"%s\" is not a step", step);
}

int main(int count, char **words)
{
    CHECK(tutti_launcher(&size, &rank));
    for (int i = 1; i < count; i++) {
        const char *sign = strchr(words[i], '@');
        if (!sign || strtol(words[i], NULL, 10) == rank)
            run_step(sign ? sign + 1 : words[i]);
    }
    return 0;
}
