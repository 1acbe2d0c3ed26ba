#include "local_sum.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "common/cuda.h"
#include "common/fail.h"

#define GPU_THREAD_BYTES 16

typedef float line __attribute__((vector_size(LOCAL_SUM_ALIGNMENT)));

static _Thread_local void *kernels[LOCAL_SUM_MAX + 1];

static inline __attribute__((always_inline)) void sum_lines(const void *const *given, size_t inputs,
                                                            line *out, size_t lines)
{
    const line *in[LOCAL_SUM_MAX];
    memcpy(in, given, inputs * sizeof *given);
    for (size_t at = 0; at < lines; at++) {
        line total = in[0][at];
#pragma GCC unroll 16
        for (size_t i = 1; i < inputs; i++)
            total += in[i][at];
        out[at] = total;
    }
}

#define CASE(inputs)                                                                               \
    case inputs:                                                                                   \
        sum_lines(in, inputs, out, lines);                                                         \
        break
#define FOUR_CASES(base)                                                                           \
    CASE((base) + 1);                                                                              \
    CASE((base) + 2);                                                                              \
    CASE((base) + 3);                                                                              \
    CASE((base) + 4)

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static void
sum_on_host(const void *const *in, size_t inputs, void *out, size_t lines)
{
    switch (inputs) {
        FOUR_CASES(0);
        FOUR_CASES(4);
        FOUR_CASES(8);
        FOUR_CASES(12);
    default:
        FAIL_RUN("a rank has at most %d terms here", LOCAL_SUM_MAX);
    }
}

/* Each thread loads four floats of every input, and then adds them. */
static void write_kernel(FILE *text, int inputs)
{
    fprintf(
        text,
        ".version 7.0\n.target sm_80\n.address_size 64\n"
        ".visible .entry sum(.param .align 8 .b8 in[%d], .param .u64 out, .param .u64 bytes) {\n"
        ".reg .u32 %%r<3>; .reg .u64 %%at, %%a; .reg .f32 %%f<%d>; .reg .pred %%p;\n"
        "mov.u32 %%r0, %%ctaid.x; mov.u32 %%r1, %%ntid.x; mov.u32 %%r2, %%tid.x;\n"
        "mad.lo.u32 %%r0, %%r0, %%r1, %%r2; mul.wide.u32 %%at, %%r0, %d;\n"
        "ld.param.u64 %%a, [bytes]; setp.ge.u64 %%p, %%at, %%a; @%%p ret;\n",
        8 * inputs, 4 * inputs, GPU_THREAD_BYTES);
    for (int i = 0; i < 4 * inputs; i += 4)
        fprintf(text,
                "ld.param.u64 %%a, [in+%d]; add.u64 %%a, %%a, %%at;\n"
                "ld.global.v4.f32 {%%f%d, %%f%d, %%f%d, %%f%d}, [%%a];\n",
                2 * i, i, i + 1, i + 2, i + 3);
    for (int i = 4; i < 4 * inputs; i++)
        fprintf(text, "add.f32 %%f%d, %%f%d, %%f%d;\n", i % 4, i % 4, i);
    fputs("ld.param.u64 %a, [out]; add.u64 %a, %a, %at;\n"
          "st.global.v4.f32 [%a], {%f0, %f1, %f2, %f3}; ret; }\n",
          text);
}

void local_sum_load(void)
{
    for (int inputs = 1; inputs <= LOCAL_SUM_MAX; inputs++) {
        char source[8192];
        FILE *text = fmemopen(source, sizeof source, "w");
        if (!text)
            FAIL_RUN("cannot write a kernel");
        write_kernel(text, inputs);
        fclose(text);
        kernels[inputs] = cuda_kernel(source, "sum");
    }
}

void local_sum(const void *const *in, size_t inputs, void *out, size_t bytes, void *stream)
{
    if (stream == TUTTI_HOST)
        sum_on_host(in, inputs, out, bytes / sizeof(line));
    else
        cuda_launch(kernels[inputs], (int)(bytes / GPU_THREAD_BYTES),
                    (void *[]){(void *)in, &out, &bytes}, stream);
}
