/* MPICH's mpiexec, Flux, and others that speak PMI-1: lines of key=value words, on the socket
 * PMI_FD. An MPI in this process shares that socket, so every request is followed to the end of its
 * reply. */
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "bootstrap/launch/procfs.h"
#include "bootstrap/launch/store.h"

#define LINE_BYTES 2048
#define NAME_BYTES 257
#define FINALIZE_MS 1000

/* Set once, before the first broadcast. */
static int pmi_fd = -1;
static ino_t pmi_inode;

/* Needs no lock: broadcasts run one at a time. */
static char store_name[NAME_BYTES];

/* MPI_Finalize closes the socket, and its number may since have gone to another file. The process
 * at its other end is 0 if it is outside this one's container. */
static bool leads_to_launcher(int descriptor, pid_t *launcher)
{
    struct ucred peer;
    if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return false;
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    bool is_pair = getpeername(descriptor, (struct sockaddr *)&address, &length) == 0 &&
                   length == sizeof address.ss_family;
    if (!is_pair || (peer.pid != 0 && !tt_procfs_is_ancestor(peer.pid)))
        return false;
    *launcher = peer.pid;
    return true;
}

static ino_t inode_of(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

/* After a failed call: whether to make it again. */
static bool may_retry(short event)
{
    return errno == EINTR ||
           (errno == EAGAIN && poll(&(struct pollfd){pmi_fd, event, 0}, 1, -1) != 0);
}

static tutti_status send_line(const char *line)
{
    while (*line) {
        ssize_t sent = send(pmi_fd, line, strlen(line), MSG_NOSIGNAL);
        if (sent < 0 && !may_retry(POLLOUT))
            return TT_FAIL_SYSTEM("cannot write to the launcher on PMI_FD");
        line += TT_MAX(sent, 0);
    }
    return TUTTI_OK;
}

static tutti_status receive_line(char line[LINE_BYTES])
{
    for (size_t length = 0; length < LINE_BYTES;) {
        ssize_t got = recv(pmi_fd, line + length, 1, 0);
        if (got == 0)
            return TT_FAIL(TUTTI_ERR_SYSTEM, "the launcher hung up on PMI_FD");
        if (got < 0 && !may_retry(POLLIN))
            return TT_FAIL_SYSTEM("cannot read from the launcher on PMI_FD");
        if (got > 0 && line[length++] == '\n') {
            line[length - 1] = '\0';
            return TUTTI_OK;
        }
    }
    return TT_FAIL(TUTTI_ERR_SYSTEM, "the launcher sent a line of over %d bytes on PMI_FD",
                   LINE_BYTES);
}

/* False if the line has no such key, or the value does not fit. */
static bool find_value(const char *line, const char *key, char *value, size_t capacity)
{
    size_t key_length = strlen(key);
    for (size_t length; *(line += strspn(line, " ")); line += length) {
        length = strcspn(line, " ");
        if (strncmp(line, key, key_length) == 0 && line[key_length] == '=')
            return (size_t)snprintf(value, capacity, "%.*s", (int)(length - key_length - 1),
                                    line + key_length + 1) < capacity;
    }
    return false;
}

typedef struct {
    const char *command;
    const char *key; /* NULL if no value is wanted */
    char *value;
    size_t capacity;
} reply;

TT_PRINTF(2) static tutti_status request(reply wanted, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    TT_TRY(send_line(line));
    TT_TRY(receive_line(line));
    char word[32];
    bool refused = find_value(line, "rc", word, sizeof word) && strcmp(word, "0") != 0;
    if (!refused && find_value(line, "cmd", word, sizeof word) &&
        strcmp(word, wanted.command) == 0 &&
        (!wanted.key || find_value(line, wanted.key, wanted.value, wanted.capacity)))
        return TUTTI_OK;
    /* A value may hold the secret. */
    char *value = strstr(line, "value=");
    return TT_FAIL(TUTTI_ERR_SYSTEM, "the launcher on PMI_FD gave no good %s, but \"%.*s\"",
                   wanted.command, value ? (int)TT_MIN(value - line, 200) : 200, line);
}

static void send_finalize(void)
{
    if (inode_of(pmi_fd) != pmi_inode || send_line("cmd=finalize\n") != TUTTI_OK)
        return;
    /* Read the reply: the launcher reports an error if it cannot deliver it. */
    char line[LINE_BYTES];
    if (poll(&(struct pollfd){pmi_fd, POLLIN, 0}, 1, FINALIZE_MS) > 0)
        recv(pmi_fd, line, sizeof line, MSG_DONTWAIT);
}

static tutti_status broadcast(int rank, const char *key, char value[TT_STORE_VALUE_BYTES])
{
    if (!*store_name) {
        TT_TRY(request((reply){"response_to_init"}, "cmd=init pmi_version=1 pmi_subversion=1\n"));
        TT_TRY(request((reply){"my_kvsname", "kvsname", store_name, sizeof store_name},
                       "cmd=get_my_kvsname\n"));
    }
    if (rank == 0)
        TT_TRY(request((reply){"put_result"}, "cmd=put kvsname=%s key=%s value=%s\n", store_name,
                       key, value));
    TT_TRY(request((reply){"barrier_out"}, "cmd=barrier_in\n"));
    return rank == 0 ? TUTTI_OK
                     : request((reply){"get_result", "value", value, TT_STORE_VALUE_BYTES},
                               "cmd=get kvsname=%s key=%s\n", store_name, key);
}

static tutti_status read_job(const tt_launch *launch, tt_bootstrap_args *args)
{
    TT_TRY(tt_variable_rank_and_size("PMI_RANK", "PMI_SIZE", args));
    int descriptor;
    TT_TRY(tt_variable_number("PMI_FD", 0, INT_MAX, &descriptor));
    if (args->size == 1)
        return TUTTI_OK;
    pid_t pid = launch->launcher;
    bool connected = leads_to_launcher(descriptor, &pid);
    tt_bootstrap_scope scope =
        tt_bootstrap_scope_of(launch->settings, tt_variable_hint("MPI_LOCALNRANKS") == args->size);
    tt_procfs_stat launcher;
    if (scope == TT_SCOPE_SHM && tt_procfs_read_stat(pid, &launcher)) {
        char job[64];
        snprintf(job, sizeof job, "pmi %d %llu", (int)pid, launcher.started);
        tt_derive_local_handle(launch, job, args);
        return TUTTI_OK;
    }
    if (!connected)
        return TT_FAIL(TUTTI_ERR_SYSTEM,
                       "PMI_FD is %d, but that descriptor does not lead to the launcher; call "
                       "tutti_init before MPI_Finalize, and let no wrapper close it",
                       descriptor);
    if (pmi_fd < 0) {
        pmi_fd = descriptor;
        pmi_inode = inode_of(descriptor);
        tt_store_at_exit(send_finalize);
    }
    return tt_store_fetch("PMI", broadcast, scope, args);
}

/* srun --mpi=pmi2 takes one client per task, and that may have to be the program's MPI. */
static bool is_not_from_srun(void)
{
    return !(tt_variable("SLURM_STEP_ID") && tt_variable("PMI_JOBID")) ||
           tt_variable("MPI_LOCALNRANKS");
}

const tt_launcher tt_launcher_pmi = {.name = "a PMI-1 launcher",
                                     .variables = {"PMI_RANK", "PMI_SIZE", "PMI_FD"},
                                     .applies = is_not_from_srun,
                                     .rank = "PMI_RANK",
                                     .size = "PMI_SIZE",
                                     .local_rank = "MPI_LOCALRANKID",
                                     .read = read_job};
