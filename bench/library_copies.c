#include "library_copies.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/fail.h"

#define CHUNK_BYTES ((size_t)128 << 10)

static void *load(const char *path)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        FAIL_RUN("cannot load a library: %s", dlerror());
    return handle;
}

static void require(bool succeeded, const char *path)
{
    if (!succeeded)
        FAIL_RUN("cannot copy %s: %s", path, strerror(errno));
}

/* Zeros become holes. They are most of an NCCL that was thinned to one architecture. */
static void copy_file(const char *path, const int *copies, int count)
{
    int source = open(path, O_RDONLY | O_CLOEXEC);
    require(source >= 0, path);
    char *chunk = allocate(1, CHUNK_BYTES);
    off_t at = 0;
    for (ssize_t bytes; (bytes = read(source, chunk, CHUNK_BYTES)) != 0; at += bytes) {
        require(bytes > 0, path);
        bool is_zero = chunk[0] == 0 && memcmp(chunk, chunk + 1, (size_t)bytes - 1) == 0;
        for (int i = 0; i < count && !is_zero; i++)
            require(pwrite(copies[i], chunk, (size_t)bytes, at) == bytes, path);
    }
    for (int i = 0; i < count; i++)
        require(ftruncate(copies[i], at) == 0, path);
    free(chunk);
    close(source);
}

void library_load_copies(const char *library, void **handles, int count)
{
    handles[0] = load(library);
    if (count == 1)
        return;
    struct link_map *original;
    if (dlinfo(handles[0], RTLD_DI_LINKMAP, &original) != 0)
        FAIL_RUN("cannot find the file of %s: %s", library, dlerror());
    int *copies = allocate((size_t)count - 1, sizeof *copies);
    for (int i = 0; i < count - 1; i++) {
        copies[i] = memfd_create("library", MFD_CLOEXEC);
        require(copies[i] >= 0, library);
    }
    copy_file(original->l_name, copies, count - 1);
    /* The files stay open, since dlopen would take a reused number for a library that it has. */
    for (int i = 0; i < count - 1; i++) {
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", copies[i]);
        handles[i + 1] = load(path);
    }
    free(copies);
}
