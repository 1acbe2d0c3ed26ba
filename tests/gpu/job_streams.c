/* What tests put on streams beside the library's calls: graphs, kernels and waits. */
#include "gpu/job.h"

void *gpu_new_stream(void)
{
    void *stream;
    CUDA(cuStreamCreate, &stream, TT_CUDA_STREAM_NON_BLOCKING);
    return stream;
}

void *gpu_end_capture(void *stream)
{
    void *graph;
    void *runnable;
    CUDA(cuStreamEndCapture, stream, &graph);
    /* Other threads may still be capturing. */
    int mode = TT_CUDA_CAPTURE_RELAXED;
    CUDA(cuThreadExchangeStreamCaptureMode, &mode);
    CUDA(cuGraphInstantiateWithFlags, &runnable, graph, 0);
    CUDA(cuGraphDestroy, graph);
    CUDA(cuThreadExchangeStreamCaptureMode, &mode);
    return runnable;
}

gpu_kernel gpu_kernel_load(void)
{
    static const char ptx[] = ".version 7.0\n.target sm_80\n.address_size 64\n"
                              ".visible .entry test_store_one(.param .u64 word) {\n"
                              "  .reg .u64 at;\n"
                              "  ld.param.u64 at, [word];\n"
                              "  st.release.sys.u64 [at], 1;\n"
                              "  ret;\n"
                              "}\n";
    gpu_kernel kernel = {NULL, gpu_pinned_memory(sizeof *kernel.word)};
    void *module;
    CUDA(cuModuleLoadData, &module, ptx);
    CUDA(cuModuleGetFunction, &kernel.function, module, "test_store_one");
    return kernel;
}

void gpu_kernel_launch(gpu_kernel kernel, void *stream)
{
    void *arguments[] = {&kernel.word};
    CUDA(cuLaunchKernel, kernel.function, 1, 1, 1, 1024, 1, 1, 0, stream, arguments, NULL);
}

bool gpu_kernel_has_run(gpu_kernel kernel)
{
    return __atomic_load_n(kernel.word, __ATOMIC_ACQUIRE);
}

gpu_gate gpu_gate_new(void)
{
    return (gpu_gate){gpu_pinned_memory(sizeof(uint64_t))};
}

void gpu_gate_await(gpu_gate gate, void *stream)
{
    tt_cuda_memory_operation wait = {TT_CUDA_WAIT_32, gate.word, 1, TT_CUDA_EQUAL};
    CUDA(cuStreamBatchMemOp_v2, stream, 1, &wait, 0);
}

gpu_gate gpu_gate_close(void *stream)
{
    gpu_gate gate = gpu_gate_new();
    gpu_gate_await(gate, stream);
    return gate;
}

void gpu_gate_open(gpu_gate gate)
{
    __atomic_store_n(gate.word, 1, __ATOMIC_RELEASE);
}

static void *open_later(void *word)
{
    sleep_microseconds(100000);
    gpu_gate_open((gpu_gate){word});
    return NULL;
}

pthread_t gpu_gate_open_later(gpu_gate gate)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, open_later, gate.word) == 0);
    return thread;
}
