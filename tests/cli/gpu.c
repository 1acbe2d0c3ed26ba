/* The training example and `tutti bench` on GPU memory. */
#include "cli/shell.h"

int main(void)
{
    if (tutti_gpu_support() != TUTTI_OK)
        shell_skip(tutti_last_error());
    const char *text = shell(0, "tutti run -n 3 train \"$SOURCE/include/tutti.h\"");
    CHECK_CONTAINS(text, "on the GPU");
    check_training(text, 3);

    static const char *const modes[] = {"--type bf16", "alltoall --threads -n 3 --in-place",
                                        "sendrecv --threads --alloc", "--threads --grouped"};
    for (size_t i = 0; i < sizeof modes / sizeof modes[0]; i++) {
        text = shell(0, "tutti bench --memory gpu --time 0 --sizes 256,64K %s", modes[i]);
        CHECK_CONTAINS(text, "GPU memory");
        CHECK(occurrences(text, " ok\n") == 2);
    }
    return 0;
}
