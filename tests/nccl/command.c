/* `tutti run --nccl`, and NCCL's environment variables. */
#include "cli/shell.h"

#define ON_TUTTI "env -u TUTTI_IFACE LD_PRELOAD=$BUILD/lib/tutti/libnccl.so.2 "
#define ON_LOOPBACK ON_TUTTI "TUTTI_IFACE=lo "

/* As PyTorch's, its search path outranks LD_LIBRARY_PATH. */
static void build_client(void)
{
    shell(0, "mkdir other && echo 'int ncclCommInitAll() {return 3;} void ncclBcast() {}"
             "void ncclCommDestroy() {} char *ncclGetLastError() {return \"the other one\";}' |"
             "cc -xc - -shared -fPIC -Wl,-soname,libnccl.so.2 -o other/libnccl.so.2 &&"
             "cc -I\"$SOURCE\"/compat/nccl \"$SOURCE\"/tests/nccl/client.c other/libnccl.so.2 "
             "-Wl,--disable-new-dtags,-rpath,\"$PWD/other\" -o client");
}

static void test_preloading(void)
{
    shell_expect(1, "the other one", "tutti run -n 2 ./client");
    CHECK(occurrences(shell(0, "tutti run --nccl -n 2 ./client"), "joined") == 2);
    shell_expect(0, "libm.so.6:/",
                 "LD_PRELOAD=libm.so.6 tutti run --nccl -n 1 printenv LD_PRELOAD");
    shell_expect(0, "joined",
                 "cmake --install \"$BUILD\" --prefix \"$PWD/my tools: new\" >/dev/null &&"
                 "'my tools: new/bin/tutti' run --nccl -n 1 sh -c 'cd / && \"$OLDPWD/client\"'");
    shell_expect(1, "--nccl needs",
                 "rm my*/lib/tutti/libnccl.so.2 && my*/bin/tutti run --nccl -n 1 ./client");
}

static void test_debug(void)
{
    CHECK(occurrences(shell(0, ON_TUTTI "./client"), "tutti") == 0);
    const char *text = shell(0, ON_TUTTI "NCCL_DEBUG=VERSION ./client");
    CHECK(occurrences(text, "stands in for NCCL 2.32") == 1 && occurrences(text, "root") == 0);
    text = shell(0, ON_TUTTI "NCCL_DEBUG=' warn' ./client");
    CHECK(occurrences(text, "ncclBcast: root is 5") == 1 && occurrences(text, "info") == 0);
    shell_expect(0, "tutti[0] info", ON_TUTTI "NCCL_DEBUG=INFO ./client");
    CHECK(occurrences(shell(0, ON_TUTTI "NCCL_DEBUG=INFO TUTTI_LOG=warn ./client"), "info") == 0);
    shell_expect(1, "NCCL_MAX_CTAS is \"many\"", ON_TUTTI "NCCL_MAX_CTAS=many ./client");
    shell(0, ON_TUTTI "NCCL_MAX_CTAS='4\r\n' ./client");
}

static void test_interfaces(void)
{
    shell_expect(0, "[lo]", ON_TUTTI "NCCL_SOCKET_IFNAME='absent, lo' ./client");
    shell_expect(0, "[lo]", ON_TUTTI "NCCL_SOCKET_IFNAME==lo ./client");
    shell_expect(0, "[lo]", ON_TUTTI "NCCL_SOCKET_IFNAME='lo\r\n' ./client");
    shell_expect(1, "selects no interface", ON_TUTTI "NCCL_SOCKET_IFNAME==l ./client");
    shell_expect(0, "[lo]",
                 ON_TUTTI "NCCL_SOCKET_IFNAME=^=$(sed -n 's/ *\\(.*\\):.*/\\1/p' /proc/net/dev |"
                          "grep -vx lo | tr '\\n' ,) ./client");
    shell_expect(0, "[lo]", ON_TUTTI "NCCL_SOCKET_IFNAME=absent TUTTI_IFACE=lo ./client");
}

static void test_rdma(void)
{
    shell_expect(0, "HCA [*]", ON_TUTTI "NCCL_SOCKET_IFNAME=lo ./client");
    shell_expect(0, "HCA []", ON_TUTTI "NCCL_SOCKET_IFNAME=lo TUTTI_IFACE=lo ./client");
    shell_expect(0, "HCA [^=mlx5_1:1]",
                 ON_TUTTI "NCCL_SOCKET_IFNAME=lo NCCL_IB_HCA=^=mlx5_1:1 ./client");
    shell_expect(0, "HCA [mlx4]", ON_LOOPBACK "NCCL_IB_HCA=mlx5 TUTTI_HCA=mlx4 ./client");
    shell_expect(1, "NCCL_IB_HCA) has \"mlx5:x\"", ON_LOOPBACK "NCCL_IB_HCA=mlx5:x ./client");

    shell_expect(0, "NETWORK [tcp]", ON_LOOPBACK "NCCL_IB_DISABLE=' 1\r\n' ./client");
    shell_expect(0, "NETWORK []", ON_LOOPBACK "NCCL_IB_DISABLE=0 ./client");
    shell_expect(0, "NETWORK [auto]", ON_LOOPBACK "NCCL_IB_DISABLE=1 TUTTI_NETWORK=auto ./client");
    shell_expect(1, "NCCL_IB_DISABLE is \"yes\"", ON_LOOPBACK "NCCL_IB_DISABLE=yes ./client");

    shell_expect(0, "GDR_LEVEL [phb]", ON_LOOPBACK "NCCL_NET_GDR_LEVEL='Phb ' ./client");
    shell_expect(0, "GDR_LEVEL [off]", ON_LOOPBACK "NCCL_NET_GDR_LEVEL=0 ./client");
    shell_expect(0, "GDR_LEVEL [sys]", ON_LOOPBACK "NCCL_NET_GDR_LEVEL=5 ./client");
    shell_expect(0, "GDR_LEVEL [pix]",
                 ON_LOOPBACK "NCCL_NET_GDR_LEVEL=SYS TUTTI_GDR_LEVEL=pix ./client");
    shell_expect(1, "NCCL_NET_GDR_LEVEL is \"far\"", ON_LOOPBACK "NCCL_NET_GDR_LEVEL=far ./client");
}

static void test_p2p(void)
{
    shell_expect(0, "up to []", ON_TUTTI "NCCL_P2P_DISABLE=0 ./client");
    shell_expect(0, "up to [off]", ON_TUTTI "NCCL_P2P_DISABLE=1 NCCL_P2P_LEVEL=SYS ./client");
    shell_expect(0, "up to [nvl]", ON_TUTTI "NCCL_P2P_DISABLE=0 NCCL_P2P_LEVEL=' nVl ' ./client");
    shell_expect(0, "up to [off]", ON_TUTTI "NCCL_P2P_LEVEL=LOC ./client");
    shell_expect(0, "up to [pix]", ON_TUTTI "NCCL_P2P_LEVEL=1 ./client");
    shell_expect(0, "up to [phb]", ON_TUTTI "NCCL_P2P_LEVEL=3 ./client");
    shell_expect(0, "up to [sys]", ON_TUTTI "NCCL_P2P_LEVEL=9 ./client");
    shell_expect(0, "up to [phb]", ON_TUTTI "NCCL_P2P_DISABLE=1 TUTTI_P2P_LEVEL=phb ./client");
    shell_expect(1, "NCCL_P2P_LEVEL is \"NVLINK\"", ON_TUTTI "NCCL_P2P_LEVEL=NVLINK ./client");
    shell_expect(1, "must be 0 or 1", ON_TUTTI "NCCL_P2P_DISABLE=true ./client");
}

int main(void)
{
    shell_skip_if_sanitized();
    build_client();
    test_preloading();
    test_debug();
    test_interfaces();
    test_rdma();
    test_p2p();
    return 0;
}
