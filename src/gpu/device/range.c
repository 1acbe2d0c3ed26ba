#include "gpu/device/range.h"

tutti_status tt_cuda_range_allow(void *start, size_t bytes, const tt_cuda_device *device)
{
    tt_cuda_access access = {TT_CUDA_ON_DEVICE, device->index, TT_CUDA_READ_WRITE};
    return tt_cuda_check(tt_cuda.cuMemSetAccess(start, bytes, &access, 1), "give a GPU access");
}

static tutti_status reserve_and_map(tt_cuda_range *range)
{
    void *start = range->start;
    if (!start)
        TT_TRY(tt_cuda_check(
            tt_cuda.cuMemAddressReserve(&start, range->bytes, TT_CUDA_BLOCK_BYTES, NULL, 0),
            "reserve addresses"));
    range->start = start;
    return tt_cuda_check(tt_cuda.cuMemMap(start, range->bytes, 0, range->memory, 0), "map memory");
}

/* Releases the range's handle if it fails. */
static tutti_status map(tt_cuda_range *range, const tt_cuda_device *device)
{
    tutti_status status = reserve_and_map(range);
    if (status == TUTTI_OK &&
        (status = tt_cuda_range_allow(range->start, range->bytes, device)) != TUTTI_OK)
        tt_cuda.cuMemUnmap(range->start, range->bytes);
    if (status == TUTTI_OK)
        range->state = TT_RANGE_MAPPED;
    else
        tt_cuda.cuMemRelease(range->memory);
    return status;
}

tutti_status tt_cuda_range_allocate(tt_cuda_range *range, const tt_cuda_device *device)
{
    if (!device->reserves_addresses) {
        void *start;
        TT_TRY(tt_cuda_alloc(range->bytes, &start));
        *range = (tt_cuda_range){range->bytes, start, .state = TT_RANGE_PLAIN};
        return TUTTI_OK;
    }
    tt_cuda_allocation properties = {TT_CUDA_PINNED, device->exports_files ? TT_CUDA_AS_FILE : 0,
                                     TT_CUDA_ON_DEVICE, device->index};
    TT_TRY(tt_cuda_check_allocation(
        tt_cuda.cuMemCreate(&range->memory, range->bytes, &properties, 0), range->bytes));
    return map(range, device);
}

tutti_status tt_cuda_range_import(tt_cuda_range *range, const tt_cuda_device *device, int file)
{
    TT_TRY(tt_cuda_check(tt_cuda.cuMemImportFromShareableHandle(
                             &range->memory, (void *)(intptr_t)file, TT_CUDA_AS_FILE),
                         "import a peer's memory"));
    return map(range, device);
}

tutti_status tt_cuda_range_export(const tt_cuda_range *range, int *file)
{
    if (range->state != TT_RANGE_MAPPED)
        return TT_FAIL(TUTTI_ERR_DEVICE, "the GPU cannot export memory to another process");
    return tt_cuda_check(
        tt_cuda.cuMemExportToShareableHandle(file, range->memory, TT_CUDA_AS_FILE, 0),
        "export memory");
}

/* The driver's result. */
static int unmap(tt_cuda_range *range)
{
    if (range->state != TT_RANGE_MAPPED)
        return 0;
    range->state = TT_RANGE_EMPTY;
    int unmapped = tt_cuda.cuMemUnmap(range->start, range->bytes);
    int released = tt_cuda.cuMemRelease(range->memory);
    return unmapped ? unmapped : released;
}

tutti_status tt_cuda_range_unmap(tt_cuda_range *range)
{
    return tt_cuda_check(unmap(range), "release memory");
}

void tt_cuda_range_free(tt_cuda_range *range, bool has_context)
{
    unmap(range);
    if (range->state == TT_RANGE_EMPTY && range->start)
        tt_cuda.cuMemAddressFree(range->start, range->bytes);
    else if (range->state == TT_RANGE_PLAIN && has_context)
        tt_cuda.cuMemFree_v2(range->start);
}
