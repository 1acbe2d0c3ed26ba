/* The training example on the host, with good and bad texts. */
#include "cli/shell.h"

#define TRAIN "tutti run -n 2 train --host "

int main(void)
{
    shell(0, "cp \"$SOURCE/include/tutti.h\" 'my text.txt'");
    check_training(shell(0, "tutti run -n 3 train --host 'my text.txt'"), 3);
    /* Past 4 GiB, and all zero bytes: a hole takes no room. */
    check_training(shell(0, "truncate -s 5G huge && " TRAIN "huge"), 2);
    check_training(shell(0, "printf 'a\\377\\0cd' >tiny && train --host tiny"), 1);

    shell_expect(1, "cannot read \"absent\": No such file", TRAIN "absent");
    shell_expect(1, "has 0 bytes", ": >empty && " TRAIN "empty");
    shell_expect(1, "needs at least 5", "printf abcd >short && " TRAIN "short");
    shell_expect(1, "is a folder", TRAIN ".");
    shell_expect(1, "is a pipe", "mkfifo pipe && " TRAIN "pipe");
    shell_expect(2, "usage", "train");
    if (tutti_gpu_support() != TUTTI_OK)
        shell_expect(1, "cannot use a GPU", "train --gpu tiny");
    return 0;
}
