/* The example ends with one checksum, on any number of ranks and through a kill. */
#include "cli/shell.h"

#define TEXT " \"$SOURCE/LICENSE\""

int main(void)
{
    const char *text = shell(0, "elastic" TEXT);
    check_training(text, 1);
    char checksum[sizeof "weight checksum 0123456789abcdef"];
    snprintf(checksum, sizeof checksum, "%s", strstr(text, "weight checksum "));

    text = shell(0, "tutti run -n 5 --keep-going elastic --kill 120" TEXT);
    CHECK_CONTAINS(text, "rank 0 was killed by signal 9");
    CHECK(occurrences(text, "ranks: 4") == 1 && occurrences(text, checksum) == 4);

    text = shell(0, "tutti run -n 3 --replace 1 elastic --kill 2" TEXT);
    CHECK(occurrences(text, "ranks: 3") == 2 && occurrences(text, checksum) == 3);
    text = shell(0, "tutti run -n 3 --keep-going elastic --kill 400" TEXT);
    CHECK(occurrences(text, checksum) == 2);
    shell_expect(2, "usage", "elastic --kill" TEXT " a b");
    return 0;
}
