/* The example that loses a rank, shrinks and finishes. */
#include "cli/shell.h"

int main(void)
{
    const char *text = shell(0, "tutti run -n 4 --keep-going recover \"$SOURCE/include/tutti.h\"");
    CHECK_CONTAINS(text, "rank 0 was killed by signal 9");
    CHECK(occurrences(text, "ranks left: 3") == 1);
    CHECK_CONTAINS(text, "finished with 3 of its 4 ranks");
    check_training(text, 3);
    shell_expect(2, "at least two", "recover \"$SOURCE/LICENSE\"");
    return 0;
}
