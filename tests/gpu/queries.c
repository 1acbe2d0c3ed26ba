/* What the real NVML, sysfs and driver say of a real GPU. One GPU is enough for that, though the
 * library asks the first two only about a pair. */
#include <dlfcn.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/vfs.h>

#include "base/pci.h"
#include "gpu/device/driver.h"
#include "gpu/device/green.h"
#include "gpu/device/nvlink.h"
#include "gpu/green_api.h"
#include "support/check.h"

static struct {
    TEST_GREEN_FUNCTIONS(TT_CUDA_POINTER)
} driver;

static void green_streams_have_fewer_sms(void *primary)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name, ...)                                                                            \
    if (!(*(void **)&driver.name = dlsym(library, #name)))                                         \
        SKIP("the driver has no " #name);
    TEST_GREEN_FUNCTIONS(FIND)
    tt_cuda_resource whole = {0}, part = {0};
    void *description, *green, *stream, *context;
    CHECK(driver.cuDeviceGetDevResource(0, &whole, TT_CUDA_RESOURCE_SMS) == 0);
    CHECK(driver.cuDevSmResourceSplitByCount(&part, &(unsigned){1}, &whole, NULL, 0, 2) == 0);
    CHECK(driver.cuDevResourceGenerateDesc(&description, &part, 1) == 0);
    CHECK(driver.cuGreenCtxCreate(&green, description, 0, CUDA_GREEN_DEFAULT_STREAM) == 0);
    CHECK(driver.cuGreenCtxStreamCreate(&stream, green, TT_CUDA_STREAM_NON_BLOCKING, 0) == 0);
    tt_cuda_green found = tt_cuda_green_of(stream);
    CHECK(found.primary == primary && found.sms == part.sms && found.sms < whole.sms);
    CHECK(!tt_cuda_green_of(NULL).primary);
    /* The check of a call's stream relies on this to notice a green one. */
    CHECK(tt_cuda.cuStreamGetCtx(stream, &context) == 0 && context != primary);
}

/* What a NIC's driver would be given for GPUDirect RDMA. */
static void memory_exports_as_a_dmabuf(const tt_cuda_device *device)
{
    printf("GPUDirect RDMA: %d; dmabuf: %d; needs a flush: %d\n", device->has_gpudirect,
           device->has_dmabuf, device->needs_flush);
    if (!device->has_dmabuf) {
        printf("left out, as this GPU or its driver has no dmabuf: the export\n");
        return;
    }
    size_t bytes = (size_t)32 << 20;
    void *memory;
    int descriptor;
    struct statfs system;
    CHECK_OK(tt_cuda_alloc(bytes, &memory));
    CHECK_OK(tt_cuda_export_dmabuf(memory, bytes, &descriptor));
    CHECK(lseek(descriptor, 0, SEEK_END) == (off_t)bytes && fstatfs(descriptor, &system) == 0);
    CHECK(system.f_type == (getenv("TESTS_GPU_SIMULATED") ? TMPFS_MAGIC : DMA_BUF_MAGIC));
    CHECK(close(descriptor) == 0);
}

int main(void)
{
    if (tt_cuda_load() != TUTTI_OK)
        SKIP(tutti_last_error());
    void *primary;
    tt_cuda_scope scope;
    tt_cuda_device device;
    CHECK_OK(tt_cuda_primary_context(0, &primary));
    CHECK_OK(tt_cuda_enter(primary, &scope));
    CHECK_OK(tt_cuda_describe_device(&device));

    /* The answers depend on the machine, so they are for a reader to compare with nvidia-smi's. */
    static const char *const answers[] = {"absent", "present", "unknown"};
    char folder[PATH_MAX];
    printf("GPU %s: NVLink to a hidden peer is %s; sysfs has it at %s\n", device.pci,
           answers[tt_nvlink_between(device.pci, "ffff:ff:1f.0")],
           tt_pci_find(device.pci, folder) ? folder : "no place");
    memory_exports_as_a_dmabuf(&device);
    green_streams_have_fewer_sms(primary);
    return 0;
}
