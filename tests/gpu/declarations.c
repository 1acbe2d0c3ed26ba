/* Checks the library's and the clients' CUDA declarations against cuda.h. It needs the toolkit, but
 * no GPU. */
#include <stdio.h>
#include <string.h>

#ifdef HAVE_CUDA_HEADERS

#include <cuda.h>
#include <cudaTypedefs.h>

/* A typedef that differs from cuda.h's fails to compile. */
#include "cuda_declarations.h"

/* With cuda.h's types in place of the library's, its prototypes must match exactly. */
#define TT_CUDA_TYPEDEF(name, ours, theirs) typedef theirs name;
#include "gpu/device/driver_api.h"

/* Drivers before 12.3 lack the _v3 of this function, which is all that CUDA 13 declares. */
extern __typeof__(*(PFN_cuStreamGetCaptureInfo_v11030)0) cuStreamGetCaptureInfo_v2;

/* They also lack the _v2 of these. */
#undef cuGraphAddDependencies
#undef cuGraphRemoveDependencies
#undef cuStreamUpdateCaptureDependencies
extern __typeof__(*(
    PFN_cuStreamUpdateCaptureDependencies_v11030)0) cuStreamUpdateCaptureDependencies;
extern __typeof__(*(PFN_cuGraphAddDependencies_v10000)0) cuGraphAddDependencies;
extern __typeof__(*(PFN_cuGraphRemoveDependencies_v10000)0) cuGraphRemoveDependencies;

#define QUOTE(name) #name

static int checks, failures;

static void check(int holds, const char *name, const char *problem)
{
    checks++;
    failures += !holds;
    if (!holds)
        fprintf(stderr, "%s %s\n", name, problem);
}

#define CHECK_CONSTANT(name, value) check((name) == (value), #name, "has another value in cuda.h");

/* cuda.h maps a superseded name to its successor with a macro, but dlsym would find the old one. */
#define CHECK_FUNCTION(name, ...)                                                                  \
    check(strcmp(#name, QUOTE(name)) == 0, #name, "has been superseded by " QUOTE(name));          \
    check(__builtin_types_compatible_p(__typeof__(name), unsigned(__VA_ARGS__)), #name,            \
          "has another prototype in cuda.h");

#define CHECK_RENAMED_CONSTANT(name, value, theirs)                                                \
    check((int)(name) == (int)(theirs), #name, "differs from " #theirs);

#define CHECK_TYPE(name, ours, theirs)                                                             \
    check(sizeof(ours) == sizeof(theirs) && _Alignof(ours) <= _Alignof(theirs), #name,             \
          "has another size or alignment than " #theirs);

#define FIELD_BYTES(type, field) sizeof(__typeof__(((type *)0)->field))
#define CHECK_FIELD(ours, our_field, theirs, their_field)                                          \
    check(offsetof(ours, our_field) == offsetof(theirs, their_field) &&                            \
              FIELD_BYTES(ours, our_field) == FIELD_BYTES(theirs, their_field),                    \
          #ours "." #our_field, "has another offset or size than " #their_field)
#define CHECK_OPERATION(ours, theirs)                                                              \
    CHECK_FIELD(tt_cuda_memory_operation, ours, CUstreamBatchMemOpParams, theirs)

static void check_layouts(void)
{
    CHECK_OPERATION(operation, waitValue.operation);
    CHECK_OPERATION(address, waitValue.address);
    CHECK_OPERATION(value, waitValue.value64);
    CHECK_OPERATION(flags, waitValue.flags);
    CHECK_OPERATION(operation, writeValue.operation);
    CHECK_OPERATION(address, writeValue.address);
    CHECK_OPERATION(value, writeValue.value64);
    CHECK_OPERATION(flags, writeValue.flags);
    CHECK_FIELD(tt_cuda_host_node, function, CUDA_HOST_NODE_PARAMS, fn);
    CHECK_FIELD(tt_cuda_host_node, argument, CUDA_HOST_NODE_PARAMS, userData);
    CHECK_FIELD(tt_cuda_resource, sms, CUdevResource, sm.smCount);
    CHECK_FIELD(tt_cuda_launch_attribute, id, CUlaunchAttribute, id);
    CHECK_FIELD(tt_cuda_launch_attribute, value, CUlaunchAttribute, value.memSyncDomain);
    CHECK_FIELD(tt_cuda_launch_attribute, value, CUlaunchAttribute,
                value.programmaticStreamSerializationAllowed);
    CHECK_FIELD(tt_cuda_launch_config, blocks[0], CUlaunchConfig, gridDimX);
    CHECK_FIELD(tt_cuda_launch_config, threads[0], CUlaunchConfig, blockDimX);
    CHECK_FIELD(tt_cuda_launch_config, stream, CUlaunchConfig, hStream);
    CHECK_FIELD(tt_cuda_launch_config, attributes, CUlaunchConfig, attrs);
    CHECK_FIELD(tt_cuda_launch_config, attribute_count, CUlaunchConfig, numAttrs);
    CHECK_FIELD(tt_cuda_allocation, type, CUmemAllocationProp, type);
    CHECK_FIELD(tt_cuda_allocation, handle_types, CUmemAllocationProp, requestedHandleTypes);
    CHECK_FIELD(tt_cuda_allocation, location_type, CUmemAllocationProp, location.type);
    CHECK_FIELD(tt_cuda_allocation, device, CUmemAllocationProp, location.id);
    CHECK_FIELD(tt_cuda_access, location_type, CUmemAccessDesc, location.type);
    CHECK_FIELD(tt_cuda_access, device, CUmemAccessDesc, location.id);
    CHECK_FIELD(tt_cuda_access, flags, CUmemAccessDesc, flags);
    check(sizeof(CUuuid) == 16, "CUuuid", "does not have 16 bytes");
}

static void check_library(void)
{
    TT_CUDA_CONSTANTS(CHECK_RENAMED_CONSTANT)
    TT_CUDA_TYPES(CHECK_TYPE)
    TT_CUDA_GREEN_FUNCTIONS(CHECK_FUNCTION)
    TT_CUDA_FUNCTIONS(CHECK_FUNCTION)
    CHECK_RENAMED_CONSTANT(TT_CUDA_EVENT_EXTERNAL, 1, CU_EVENT_WAIT_EXTERNAL)
    CHECK_CONSTANT(TT_CUDA_LEGACY_STREAM, CU_STREAM_LEGACY)
    CHECK_CONSTANT(TT_CUDA_PER_THREAD_STREAM, CU_STREAM_PER_THREAD)
    check(sizeof(tt_cuda_launch_attribute) == sizeof(CUlaunchAttribute), "tt_cuda_launch_attribute",
          "has another size");
    check_layouts();
}

int main(void)
{
    check_library();
    CUDA_DRIVER_CONSTANTS(CHECK_CONSTANT)
    CUDA_DRIVER_FUNCTIONS(CHECK_FUNCTION)
    printf("%d of %d checks against CUDA %d failed\n", failures, checks, CUDA_VERSION);
    return failures > 0;
}

#else

int main(void)
{
    puts("skipped: this build has no CUDA toolkit, and so no cuda.h");
    return 77;
}

#endif
