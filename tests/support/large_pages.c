/* Preloaded, this makes a process see pages of 64 KiB, as on NVIDIA's Grace, and ends it at a call
 * that such a kernel would refuse. qemu-user can report that size, but does not enforce it. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "support/check.h"

#define PAGE ((size_t)64 << 10)

static size_t whole_pages(size_t bytes)
{
    return (bytes + PAGE - 1) / PAGE * PAGE;
}

static void *aligned(const char *function, void *address)
{
    if ((uintptr_t)address % PAGE != 0)
        FAIL("%s got %p, which is not on a page of 64 KiB", function, address);
    return address;
}

static char *reserve(size_t bytes)
{
    char *room = (char *)syscall(SYS_mmap, NULL, bytes + PAGE, (long)PROT_NONE,
                                 (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE), -1L, 0L);
    if (room == MAP_FAILED)
        return room;
    size_t skipped = -(uintptr_t)room % PAGE;
    syscall(SYS_munmap, room, skipped);
    syscall(SYS_munmap, room + skipped + bytes, PAGE - skipped);
    return room + skipped;
}

#pragma GCC visibility push(default)

int getpagesize(void)
{
    return PAGE;
}

long sysconf(int name)
{
    long (*real)(int) = dlsym(RTLD_NEXT, "sysconf");
    if (name == _SC_PHYS_PAGES)
        return real(name) / (long)(PAGE / (size_t)real(_SC_PAGESIZE));
    return name == _SC_PAGESIZE ? (long)PAGE : real(name);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved. */
void *mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset)
{
    aligned("mmap's offset", (void *)offset);
    address = flags & MAP_FIXED ? aligned(__func__, address) : reserve(whole_pages(bytes));
    if (address == MAP_FAILED)
        return address;
    return (void *)syscall(SYS_mmap, address, whole_pages(bytes), (long)protection,
                           (long)(flags | MAP_FIXED), (long)file, offset);
}

void *mmap64(void *address, size_t bytes, int protection, int flags, int file, off_t offset)
{
    return mmap(address, bytes, protection, flags, file, offset);
}

void *mremap(void *address, size_t old_bytes, size_t bytes, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    void *target = flags & MREMAP_FIXED ? va_arg(rest, void *) : reserve(whole_pages(bytes));
    va_end(rest);
    return (void *)syscall(SYS_mremap, aligned(__func__, address), whole_pages(old_bytes),
                           whole_pages(bytes), (long)(flags | MREMAP_FIXED),
                           aligned(__func__, target));
}

int madvise(void *address, size_t bytes, int advice)
{
    return (int)syscall(SYS_madvise, aligned(__func__, address), whole_pages(bytes), (long)advice);
}

int munmap(void *address, size_t bytes)
{
    return (int)syscall(SYS_munmap, aligned(__func__, address), whole_pages(bytes));
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

#pragma GCC visibility pop
