/* Checks the clients' CUDA declarations against cuda.h. It needs the toolkit, but no GPU. */
#include <stdio.h>
#include <string.h>

#ifdef HAVE_CUDA_HEADERS

#include <cuda.h>

/* A typedef that differs from cuda.h's fails to compile. */
#include "cuda_declarations.h"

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

int main(void)
{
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
