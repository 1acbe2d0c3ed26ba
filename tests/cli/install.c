/* An installation works after it has been moved, through each way of finding it. */
#include "cli/shell.h"

#define PKG_CONFIG "PKG_CONFIG_PATH=moved/lib/pkgconfig pkg-config "
#define COMPILE "cc -std=c11 -Wall -Wextra -Wpedantic -Werror client/client.c "

static void check_client(const char *program)
{
    CHECK(occurrences(shell(0, "moved/bin/tutti run -n 3 %s", program), "sum 6\n") == 3);
}

int main(void)
{
    shell_skip_if_sanitized();
    shell(0, "cmake --install \"$BUILD\" --prefix \"$PWD/first place\" && mv 'first place' moved");
    shell(0, "cp -r \"$SOURCE/tests/cli/client\" .");
    shell_expect(0, "moved/bin/../lib/libtutti.so", "ldd moved/bin/tutti");
    shell_expect(0, " ok\n", "moved/bin/tutti bench --sizes 8 --time 0");
    shell(0, "moved/bin/tutti help --man | cmp - moved/share/man/man1/tutti.1");

    shell(0, COMPILE "$(" PKG_CONFIG "--cflags --libs tutti) -o shared");
    check_client("env LD_LIBRARY_PATH=moved/lib ./shared");
    shell(0, COMPILE "$(" PKG_CONFIG "--static --cflags --libs tutti |"
                     "sed s/-ltutti/-l:libtutti.a/) -o static");
    check_client("./static");

    shell(0, "cmake -S client -B out -DCMAKE_PREFIX_PATH=\"$PWD/moved\" && cmake --build out");
    check_client("out/with_tutti");
    check_client("out/with_tutti_static");
    return 0;
}
