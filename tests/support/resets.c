/* Uses raw system calls, since ThreadSanitizer takes the use of another thread's descriptor for a
 * race, and some tests stand in for the socket functions. */
#include "support/resets.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/check.h"
#include "support/data.h"

#define MAX_INHERITED 64
#define STOP_CHECK_MICROSECONDS 10000

static uint64_t inherited[MAX_INHERITED];
static int inherited_count;

static struct {
    pthread_t thread;
    _Atomic bool stop;
    uint64_t random;
    long mean_microseconds;
    bool eases;
    int percent;
    long count;
} background;

/* A number that no other socket has had, or 0 unless it is an established TCP connection. */
static uint64_t connection_id(long descriptor)
{
    struct tcp_info info = {0};
    uint64_t cookie = 0;
    syscall(SYS_getsockopt, descriptor, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    if (info.tcpi_state == TCP_ESTABLISHED)
        syscall(SYS_getsockopt, descriptor, SOL_SOCKET, SO_COOKIE, &cookie,
                &(socklen_t){sizeof cookie});
    return cookie;
}

static int visit_connections(bool (*visit)(int), uint64_t *random, int percent)
{
    DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return 0;
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && connection_id(descriptor) != 0 &&
            (percent >= 100 || random_below(random, 100) < (size_t)percent))
            count += visit(descriptor);
    }
    closedir(listing);
    return count;
}

static bool note_inherited(int descriptor)
{
    CHECK(inherited_count < MAX_INHERITED);
    inherited[inherited_count++] = connection_id(descriptor);
    return true;
}

__attribute__((constructor)) static void find_inherited(void)
{
    visit_connections(note_inherited, NULL, 100);
}

bool resets_one(int descriptor)
{
    /* On a copy, since the owner may close the number and reuse it for a listener. */
    long copy = syscall(SYS_fcntl, descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return false;
    uint64_t id = connection_id(copy);
    bool own = id != 0;
    for (int i = 0; i < inherited_count; i++)
        own &= inherited[i] != id;
    struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    bool done = own && syscall(SYS_connect, copy, &nowhere, sizeof nowhere) == 0;
    /* As after a reset from outside, it must stay readable once its error has been taken. */
    if (done)
        syscall(SYS_shutdown, copy, SHUT_RDWR);
    syscall(SYS_close, copy);
    return done;
}

int resets_all(void)
{
    return visit_connections(resets_one, NULL, 100);
}

int resets_some(uint64_t *random, int percent)
{
    return visit_connections(resets_one, random, percent);
}

static void *keep_resetting(void *unused)
{
    (void)unused;
    while (!background.stop) {
        size_t longest = 2 * (size_t)background.mean_microseconds;
        size_t pause = random_below(&background.random, longest + 1);
        for (; pause > STOP_CHECK_MICROSECONDS && !background.stop;
             pause -= STOP_CHECK_MICROSECONDS)
            usleep(STOP_CHECK_MICROSECONDS);
        if (background.stop)
            break;
        usleep((useconds_t)pause);
        background.mean_microseconds += background.eases ? background.mean_microseconds / 6 : 0;
        background.count += resets_some(&background.random, background.percent);
    }
    return NULL;
}

static void start(uint64_t seed, long mean_microseconds, int percent, bool eases)
{
    background.eases = eases;
    background.stop = false;
    background.random = random_fork(seed, 0);
    background.mean_microseconds = mean_microseconds;
    background.percent = percent;
    background.count = 0;
    CHECK(pthread_create(&background.thread, NULL, keep_resetting, NULL) == 0);
}

void resets_start(uint64_t seed, long mean_microseconds, int percent)
{
    start(seed, mean_microseconds, percent, false);
}

void resets_start_easing(uint64_t seed, long first_microseconds, int percent)
{
    start(seed, first_microseconds, percent, true);
}

long resets_stop(void)
{
    background.stop = true;
    CHECK(pthread_join(background.thread, NULL) == 0);
    return background.count;
}
