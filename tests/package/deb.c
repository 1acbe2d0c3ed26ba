/* CPack's .deb has the whole installation, names what it needs, and works once unpacked. */
#include "cli/shell.h"

int main(void)
{
    if (!*shell(0, "command -v dpkg-shlibdeps >/dev/null && command -v file; true"))
        shell_skip("a .deb needs the programs dpkg-shlibdeps and file");
    shell(
        0,
        "cpack --config \"$BUILD/CPackConfig.cmake\" -B . && dpkg-deb --extract tutti_*.deb root");
    shell_expect(0, "libssl3", "dpkg-deb --field tutti_*.deb Depends");
    shell(0, "test \"$(dpkg-deb --field tutti_*.deb Version)\" = "
             "\"$(PKG_CONFIG_PATH=root/usr/lib/pkgconfig pkg-config --modversion tutti)\"");
    shell(0,
          "cd root/usr && ls include/tutti.h include/tutti_mpi.h lib/libtutti.a lib/libtutti.so "
          "lib/cmake/tutti/tutti-config.cmake share/man/man1/tutti.1* share/doc/tutti/copyright");
    /* Installing it must not replace NCCL for programs that did not ask. */
    shell(0, "test \"$(find root -name 'libnccl*')\" = root/usr/lib/tutti/libnccl.so.2");

    shell_expect(0, "root/usr/bin/../lib/libtutti.so", "ldd root/usr/bin/tutti");
    shell_expect(0, " ok\n", "root/usr/bin/tutti bench --sizes 8 --time 0");
    shell_expect(0, "root/usr/lib/tutti/libnccl.so.2",
                 "root/usr/bin/tutti run -n 1 --nccl cat /proc/self/maps");
    return 0;
}
