/* Part of every test program. At SIGQUIT, a process and its descendants print the stacks of all
 * their threads, and fail. A test sends itself that signal shortly before CTest would kill it. */
#include <dirent.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "support/check.h"

#define TIMEOUT_SECONDS 585 /* CTest's is 600 */
#define ANSWER_MILLISECONDS 3000
#define MAX_FRAMES 48

/* The library's threads block all the signals that they can. glibc lets nobody block this one,
 * which it keeps for pthread_cancel. */
#define UNBLOCKABLE_SIGNAL __SIGRTMIN

static void *frames[MAX_FRAMES];
static int frame_count;
static _Atomic pid_t traced; /* whose frames those are; sequentially consistent, to publish them */

static void trace_this_thread(int number)
{
    (void)number;
    frame_count = backtrace(frames, MAX_FRAMES);
    traced = gettid();
}

/* sigaction refuses that signal, so the system call copies another's action, with a new handler. */
static void handle_unblockable_signal(void)
{
    struct {
        void (*handler)(int);
        unsigned long flags, restorer, mask;
    } action;
    CHECK(syscall(SYS_rt_sigaction, SIGQUIT, NULL, &action, sizeof action.mask) == 0);
    action.handler = trace_this_thread;
    CHECK(syscall(SYS_rt_sigaction, UNBLOCKABLE_SIGNAL, &action, NULL, sizeof action.mask) == 0);
}

/* dladdr knows only exported functions. The file stays mapped, as the process is about to end. */
static const char *function_at(const char *path, uintptr_t offset)
{
    int file = open(path, O_RDONLY);
    const char *image =
        mmap(NULL, (size_t)lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (image == MAP_FAILED)
        return NULL;
    const ElfW(Ehdr) *header = (const void *)image;
    const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff);
    for (const ElfW(Shdr) *table = sections; table < sections + header->e_shnum; table++) {
        const ElfW(Sym) *symbols = (const void *)(image + table->sh_offset);
        for (size_t i = 0; table->sh_type == SHT_SYMTAB && i < table->sh_size / sizeof *symbols;
             i++)
            if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
                offset - symbols[i].st_value < symbols[i].st_size)
                return image + sections[table->sh_link].sh_offset + symbols[i].st_name;
    }
    return NULL;
}

/* The file and offset are what addr2line takes. */
static int describe_frame(char *text, size_t capacity, const char *return_address)
{
    Dl_info found;
    struct link_map *object;
    if (!dladdr1(return_address - 1, &found, (void **)&object, RTLD_DL_LINKMAP))
        return snprintf(text, capacity, "    %p\n", (const void *)return_address);
    uintptr_t offset = (uintptr_t)return_address - 1 - object->l_addr;
    const char *name = function_at(object->l_name[0] ? object->l_name : "/proc/self/exe", offset);
    name = name ? name : found.dli_sname;
    return snprintf(text, capacity, "    %.80s (%.160s+%#zx)\n", name ? name : "?", found.dli_fname,
                    (size_t)offset);
}

static void read_text(const char *format, pid_t id, char *text, size_t capacity)
{
    char path[64];
    snprintf(path, sizeof path, format, id);
    int file = open(path, O_RDONLY);
    ssize_t length = read(file, text, capacity - 1);
    text[length > 0 ? length : 0] = '\0';
    close(file);
}

/* In one write, since other processes are printing too. */
static void print_stack(pid_t thread)
{
    static char text[(MAX_FRAMES + 1) * 288];
    char name[32];
    read_text("/proc/self/task/%d/comm", thread, name, sizeof name);
    if (thread == gettid())
        trace_this_thread(0);
    bool asked = traced != thread && tgkill(getpid(), thread, UNBLOCKABLE_SIGNAL) == 0;
    for (int waited = 0; asked && traced != thread && waited < ANSWER_MILLISECONDS; waited++)
        poll(NULL, 0, 1);
    int count = traced == thread ? frame_count : 0;
    int length = snprintf(text, sizeof text, "process %d, thread %d: %s%s", getpid(), thread, name,
                          count ? "" : "    it does not answer\n");
    for (int i = 1; i < count; i++)
        length += describe_frame(text + length, sizeof text - (size_t)length, frames[i]);
    CHECK(write(STDERR_FILENO, text, (size_t)length) >= 0);
}

static void signal_if_child(pid_t process)
{
    char status[512];
    read_text("/proc/%d/status", process, status, sizeof status);
    const char *parent = strstr(status, "\nPPid:");
    if (parent && strtol(parent + strlen("\nPPid:"), NULL, 10) == getpid()) {
        kill(process, SIGQUIT);
        kill(process, SIGCONT);
    }
}

/* Unlike readdir this does not allocate, which the interrupted thread may be doing. */
static void for_each_id(const char *folder, void (*visit)(pid_t id))
{
    struct dirent64 entries[16];
    int list = open(folder, O_RDONLY | O_DIRECTORY);
    for (ssize_t bytes; (bytes = getdents64(list, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < bytes;) {
            const struct dirent64 *entry = (const void *)((char *)entries + at);
            pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
            if (id > 0)
                visit(id);
            at += entry->d_reclen;
        }
    }
    close(list);
}

/* Not all of this is safe in a signal handler, but the test has failed already. */
static void print_stacks_and_fail(int number)
{
    (void)number;
    handle_unblockable_signal();
    signal(SIGQUIT, SIG_IGN);
    for_each_id("/proc", signal_if_child);
    for_each_id("/proc/self/task", print_stack);
    /* This process's end would end its peers' waits, and kill its children, before they print. */
    sleep(1);
    for (int waited = 0; waitpid(-1, NULL, WNOHANG) >= 0 && waited < 10000; waited++)
        poll(NULL, 0, 1);
    FAIL("process %d timed out, or got SIGQUIT", getpid());
}

__attribute__((constructor)) static void start_timeout(void)
{
    backtrace(frames, 1); /* its first call loads a library, which a signal handler must not */
    CHECK(sigaction(SIGQUIT, &(struct sigaction){.sa_handler = print_stacks_and_fail}, NULL) == 0);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGQUIT};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value = {TIMEOUT_SECONDS}}, NULL) == 0);
}
