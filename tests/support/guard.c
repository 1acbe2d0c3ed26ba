#include "support/guard.h"

#include <sys/mman.h>

#include "support/check.h"

static size_t whole_pages(size_t bytes)
{
    size_t page = (size_t)getpagesize();
    return (bytes + page - 1) / page * page;
}

void *guarded_allocate(size_t bytes)
{
    size_t guard = whole_pages(1);
    size_t inside = whole_pages(bytes);
    char *start = mmap(NULL, inside + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    CHECK(mprotect(start + guard, inside, PROT_READ | PROT_WRITE) == 0);
    return start + guard + inside - bytes;
}

void guarded_release(void *buffer, size_t bytes)
{
    size_t guard = whole_pages(1);
    size_t inside = whole_pages(bytes);
    CHECK(munmap((char *)buffer + bytes - inside - guard, inside + 2 * guard) == 0);
}
