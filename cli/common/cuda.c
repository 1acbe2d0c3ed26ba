#include "common/cuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "common/fail.h"

#define STREAM_NON_BLOCKING 1
#define BLOCK_THREADS 128

/* Handles and device addresses are all the size of a pointer. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit, unsigned)                                                                            \
    X(cuGetErrorString, int, const char **)                                                        \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuCtxSetCurrent, void *)                                                                     \
    X(cuMemAlloc_v2, void **, size_t)                                                              \
    X(cuMemFree_v2, void *)                                                                        \
    X(cuMemcpyAsync, void *, const void *, size_t, void *)                                         \
    X(cuStreamCreate, void **, unsigned)                                                           \
    X(cuStreamSynchronize, void *)                                                                 \
    X(cuStreamDestroy_v2, void *)                                                                  \
    X(cuModuleLoadData, void **, const void *)                                                     \
    X(cuModuleGetFunction, void **, void *, const char *)                                          \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,          \
      unsigned, void *, void **, void **)

#define DECLARE(name, ...) static int (*(name))(__VA_ARGS__);
DRIVER_FUNCTIONS(DECLARE)

#define CALL(name, ...) check(#name, name(__VA_ARGS__))

static void check(const char *name, int result)
{
    if (result == 0)
        return;
    const char *meaning = NULL;
    cuGetErrorString(result, &meaning);
    FAIL_RUN("%s failed with CUDA error %d: %s", name, result, meaning ? meaning : "unknown");
}

static void find(void *driver, const char *name, void *function)
{
    void *address = dlsym(driver, name);
    if (!address)
        FAIL_RUN("the CUDA driver has no %s", name);
    memcpy(function, &address, sizeof address);
}

static void load_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver)
        FAIL_RUN("cannot load the CUDA driver: %s", dlerror());
#define FIND(name, ...) find(driver, #name, &(name));
    DRIVER_FUNCTIONS(FIND)
    CALL(cuInit, 0);
}

int cuda_select(int local_rank)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    int count, device;
    void *context;
    CALL(cuDeviceGetCount, &count);
    if (count == 0)
        FAIL_RUN("the CUDA driver sees no GPU");
    CALL(cuDeviceGet, &device, local_rank % count);
    CALL(cuDevicePrimaryCtxRetain, &context, device);
    CALL(cuCtxSetCurrent, context);
    return local_rank % count;
}

void *cuda_alloc(size_t bytes)
{
    void *buffer;
    CALL(cuMemAlloc_v2, &buffer, bytes);
    return buffer;
}

void cuda_free(void *buffer)
{
    CALL(cuMemFree_v2, buffer);
}

void *cuda_stream_create(void)
{
    void *stream;
    CALL(cuStreamCreate, &stream, STREAM_NON_BLOCKING);
    return stream;
}

void cuda_stream_wait(void *stream)
{
    CALL(cuStreamSynchronize, stream);
}

void cuda_stream_destroy(void *stream)
{
    CALL(cuStreamDestroy_v2, stream);
}

void cuda_copy(void *to, const void *from, size_t bytes, void *stream)
{
    /* A copy of pageable memory waits inside the driver, where it could hold up the other threads
     * that the stream's earlier work is waiting for. */
    cuda_stream_wait(stream);
    CALL(cuMemcpyAsync, to, from, bytes, stream);
    cuda_stream_wait(stream);
}

void *cuda_kernel(const void *image, const char *name)
{
    void *module, *kernel;
    CALL(cuModuleLoadData, &module, image);
    CALL(cuModuleGetFunction, &kernel, module, name);
    return kernel;
}

void cuda_launch(void *kernel, int threads, void **arguments, void *stream)
{
    unsigned blocks = (unsigned)(threads + BLOCK_THREADS - 1) / BLOCK_THREADS;
    CALL(cuLaunchKernel, kernel, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, arguments, NULL);
}
