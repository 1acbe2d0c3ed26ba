/* The strict provider's registration. GPU memory is a shared mapping, which the provider reaches
 * through one of its own, so that the program's may be closed to every core. */
#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "transport/strict_state.h"

static struct fi_ops_mr real_mr;
static int protection_key; /* -1 if the CPU has none */

static void allocate_protection_key(void)
{
    protection_key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
}

static bool cores_may_read(const char *shared)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps != NULL);
    char *line = NULL;
    char *rest = NULL;
    for (size_t room = 0; getline(&line, &room, maps) > 0; rest = NULL) {
        uintptr_t first = strtoumax(line, &rest, 16);
        uintptr_t end = strtoumax(rest + 1, &rest, 16);
        if ((uintptr_t)shared >= first && (uintptr_t)shared < end)
            break;
    }
    /* As in " rw-s". */
    CHECK(rest && rest[4] == 's');
    bool readable = rest[1] == 'r';
    free(line);
    fclose(maps);
    return readable;
}

/* Threads are denied every key but 0, unless they enable it as simulated kernels do. */
static void close_to_cores(strict_region *memory)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, allocate_protection_key);
    memory->has_protection_key = cores_may_read(memory->start) && protection_key >= 0;
    if (!memory->has_protection_key)
        return;
    CHECK(pkey_mprotect(memory->start, memory->bytes, PROT_READ | PROT_WRITE, protection_key) == 0);
    strict_provider_counts.protected_ranges++;
}

static int close_region(struct fid *handle)
{
    strict_region *memory = (strict_region *)handle;
    CHECK(!memory->closed);
    memory->closed = true;
    if (memory->nic_view && memory->enabled)
        strict_nic_stop(memory);
    if (memory->has_protection_key) {
        CHECK(pkey_mprotect(memory->start, memory->bytes, PROT_READ | PROT_WRITE, 0) == 0);
        strict_provider_counts.protected_ranges--;
    }
    memory->domain->open_regions--;
    strict_provider_counts.open_regions--;
    return 0;
}

static int bind_region(struct fid *handle, struct fid *endpoint, uint64_t flags)
{
    strict_region *memory = (strict_region *)handle;
    CHECK(endpoint->fclass == FI_CLASS_EP && endpoint->context == memory->domain && flags == 0);
    size_t bytes = sizeof memory->domain->name;
    CHECK(fi_getname(endpoint, &memory->domain->name, &bytes) == 0);
    memory->bound = true;
    return 0;
}

/* As with cxi, there is no key before this. */
static int enable_region(struct fid *handle, int command, void *argument)
{
    strict_region *memory = (strict_region *)handle;
    CHECK(command == FI_ENABLE && !argument && memory->bound);
    memory->enabled = true;
    memory->handle.key = memory->key;
    if (memory->nic_view)
        strict_nic_start(memory);
    return 0;
}

static strict_region *make_region(strict_domain *domain, const void *start, size_t bytes,
                                  uint64_t access, uint64_t key)
{
    static struct fi_ops operations = {sizeof operations, close_region, bind_region, enable_region};
    CHECK(key >= domain->least_key);
    domain->least_key = key + 1;
    for (const strict_region *other = domain->lasting; other; other = other->next_lasting)
        if (!other->closed && (const char *)start < other->start + other->bytes &&
            other->start < (const char *)start + bytes)
            FAIL("%zu bytes were registered again", bytes);
    strict_region *memory = malloc(sizeof *memory);
    CHECK(memory != NULL);
    *memory = (strict_region){{{FI_CLASS_MR, NULL, &operations}, memory, FI_KEY_NOTAVAIL},
                              .next = domain->regions,
                              .domain = domain,
                              .start = (char *)start,
                              .bytes = bytes,
                              .access = access,
                              .key = key};
    domain->regions = memory;
    domain->open_regions++;
    strict_provider_counts.open_regions++;
    strict_provider_counts.registrations++;
    return memory;
}

static int register_region(struct fid *domain, const void *start, size_t bytes, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **result,
                           void *context)
{
    (void)context;
    CHECK(offset == 0 && flags == 0 && !(access & (FI_REMOTE_READ | FI_REMOTE_WRITE)));
    if (strict_provider_counts.out_of_locked_memory)
        return -FI_ENOMEM;
    *result = &make_region(domain->context, start, bytes, access, key)->handle;
    return 0;
}

static char *map_for_nic(const strict_region *memory, const struct fi_mr_dmabuf *dmabuf)
{
    struct stat file;
    CHECK(!dmabuf || (fstat(dmabuf->fd, &file) == 0 &&
                      dmabuf->offset + dmabuf->len <= (uint64_t)file.st_size));
    /* With an old size of 0, mremap maps the same pages again. */
    char *view =
        dmabuf ? mmap(NULL, memory->bytes, PROT_NONE, MAP_SHARED, dmabuf->fd, (off_t)dmabuf->offset)
               : mremap(memory->start, 0, memory->bytes, MREMAP_MAYMOVE);
    CHECK(view != MAP_FAILED && mprotect(view, memory->bytes, PROT_READ | PROT_WRITE) == 0);
    return view;
}

static void expose(strict_region *memory, const struct fi_mr_dmabuf *dmabuf)
{
    memory->nic_view = map_for_nic(memory, dmabuf);
    /* FI_MR_PROV_KEY: not the one that was requested. */
    memory->key = (memory->key + 1) << 32;
    close_to_cores(memory);
    ++*(dmabuf ? &strict_provider_counts.dmabuf_registrations
               : &strict_provider_counts.cuda_registrations);
}

static int judge_gpu_memory(const strict_domain *domain, const struct fi_mr_attr *attr,
                            bool is_dmabuf)
{
    CHECK(attr->iface == FI_HMEM_CUDA && attr->device.cuda >= 0);
    CHECK((domain->caps & FI_HMEM) && domain->requires_p2p && domain->forbids_cuda);
    CHECK(!(attr->access & (FI_SEND | FI_RECV | FI_REMOTE_WRITE)));
    /* An older API would take the dmabuf for an iovec. */
    CHECK(!is_dmabuf || domain->api_version >= TT_FI_DMABUF_VERSION);
    if (is_dmabuf && strict_provider_counts.declines_dmabuf)
        return -FI_ENOSYS;
    return strict_provider_counts.fails_gpu_registration ? -FI_EFAULT : 0;
}

static int register_lasting(struct fid *handle, const struct fi_mr_attr *attr, uint64_t flags,
                            struct fid_mr **result)
{
    strict_domain *domain = handle->context;
    bool is_on_gpu = attr->iface != FI_HMEM_SYSTEM;
    CHECK(attr->mr_iov && attr->iov_count == 1 && attr->offset == 0);
    CHECK(flags == 0 || (flags == FI_MR_DMABUF && is_on_gpu));
    CHECK(is_on_gpu || !(attr->access & (FI_REMOTE_READ | FI_REMOTE_WRITE)));
    /* 1.19's hmem_data, which follows, is read too. */
    CHECK(((void *const *)(&attr->device + 1))[0] == NULL);
    int code = is_on_gpu ? judge_gpu_memory(domain, attr, flags != 0)
                         : -FI_ENOMEM * strict_provider_counts.out_of_locked_memory;
    if (code != 0)
        return code;
    const struct fi_mr_dmabuf *dmabuf = flags ? (const void *)attr->mr_iov : NULL;
    struct iovec range =
        dmabuf ? (struct iovec){(char *)dmabuf->base_addr + dmabuf->offset, dmabuf->len}
               : *attr->mr_iov;
    strict_region *memory =
        make_region(domain, range.iov_base, range.iov_len, attr->access, attr->requested_key);
    memory->is_lasting = true;
    memory->next_lasting = domain->lasting;
    domain->lasting = memory;
    if (is_on_gpu)
        expose(memory, dmabuf);
    *result = &memory->handle;
    return 0;
}

void strict_memory_attach(struct fid_domain *domain)
{
    OVERRIDE(domain->mr, mr, copy.reg = register_region, copy.regattr = register_lasting);
}

void strict_memory_free(strict_domain *domain)
{
    for (strict_region *memory; (memory = domain->regions); free(memory)) {
        domain->regions = memory->next;
        CHECK(!memory->nic_view || munmap(memory->nic_view, memory->bytes) == 0);
    }
}
