/* An NCCL program for command.c, which is linked with another libnccl than Tutti's. */
#include <stdio.h>
#include <stdlib.h>

#include "abi.h"

int main(void)
{
    ncclComm_t comm;
    int value = 0;
    if (ncclCommInitAll(&comm, 1, NULL) != ncclSuccess) {
        puts(ncclGetLastError(NULL));
        return 1;
    }
    const char *interfaces = getenv("TUTTI_IFACE");
    printf("joined on [%s]\n", interfaces ? interfaces : "");
    const char *level = getenv("TUTTI_P2P_LEVEL");
    printf("peer memory up to [%s]\n", level ? level : "");
    static const char *const settings[] = {"TUTTI_HCA", "TUTTI_NETWORK", "TUTTI_GDR_LEVEL"};
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        const char *text = getenv(settings[i]);
        printf("%s [%s]\n", settings[i], text ? text : "");
    }
    ncclBcast(&value, 1, ncclInt32, 5, comm, NULL);
    return ncclCommDestroy(comm);
}
