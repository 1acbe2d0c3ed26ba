#include "support/host_jobs.h"

#include <netinet/tcp.h>
#include <stdlib.h>

const tutti_id *job_id(const rank_context *self)
{
    tutti_id *id = job_shared(self);
    if (self->rank == 0 && !job_flag(self, JOBS_FLAG)) {
        CHECK_OK(tutti_id_create(id));
        job_raise_flag(self, JOBS_FLAG);
    }
    job_wait_flag(self, JOBS_FLAG, 1);
    return id;
}

tutti_comm *job_join_by_id(const rank_context *self, int host, int size)
{
    hosts_enter(host);
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, job_id(self), self->rank, size, NULL));
    return comm;
}

static void set_number(const char *name, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    set_setting(name, text);
}

void job_set_place(int rank, int size, const char *master)
{
    set_number("RANK", rank);
    set_number("WORLD_SIZE", size);
    set_number("MASTER_PORT", 29500);
    set_setting("MASTER_ADDR", master);
}

tutti_comm *job_join_by_name(int host, int rank, int size, const char *master)
{
    hosts_enter(host);
    job_set_place(rank, size, master);
    tutti_comm *comm;
    CHECK_OK(tutti_init(&comm, NULL));
    return comm;
}

tutti_status job_exchange(tutti_comm *comm)
{
    int rank = tutti_rank(comm), size = tutti_size(comm);
    int sent[RANKS_LIMIT], received[RANKS_LIMIT];
    tutti_group_begin();
    for (int peer = 0; peer < size; peer++) {
        sent[peer] = rank * size + peer;
        tutti_send(comm, &sent[peer], 1, TUTTI_I32, peer, TUTTI_HOST);
        tutti_recv(comm, &received[peer], 1, TUTTI_I32, peer, TUTTI_HOST);
    }
    tutti_status status = tutti_group_end();
    for (int peer = 0; peer < size && status == TUTTI_OK; peer++)
        CHECK(received[peer] == peer * size + rank);
    return status == TUTTI_OK ? checked_sum(comm, 100000) : status;
}

void job_finish(tutti_comm *comm)
{
    CHECK_OK(job_exchange(comm));
    CHECK_OK(tutti_destroy(comm));
}

static void add_sent(void *context, const tutti_stat *stat)
{
    tutti_stat *sum = context;
    if (strcmp(stat->group, "sent") == 0 && strcmp(stat->name, sum->name) == 0)
        sum->bytes += stat->bytes;
}

uint64_t job_bytes_sent(tutti_comm *comm, const char *transport)
{
    tutti_stat sum = {.name = transport};
    CHECK_OK(tutti_stats(comm, add_sent, &sum));
    return sum.bytes;
}

int job_open_ports(int *ports, int capacity)
{
    static const char *const tables[] = {"/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"};
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        FILE *table = fopen(tables[i], "re");
        CHECK(table);
        char line[256], address[40], port[8], state[8];
        while (fgets(line, sizeof line, table))
            if (sscanf(line, "%*s %39[0-9A-F]:%7s %*s %7s", address, port, state) == 3 &&
                strtol(state, NULL, 16) == TCP_LISTEN && strcmp(address, "0100007F") != 0 &&
                strcmp(address, "00000000000000000000000001000000") != 0) {
                CHECK(count < capacity);
                ports[count++] = (int)strtol(port, NULL, 16);
            }
        fclose(table);
    }
    return count;
}
