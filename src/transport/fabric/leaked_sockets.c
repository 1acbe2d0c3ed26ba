#include "transport/fabric/leaked_sockets.h"

#include <dirent.h>
#include <fcntl.h>
#include <rdma/fi_cm.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct tt_leaked_socket {
    tt_leaked_socket *next;
    int descriptor;
    unsigned long inode; /* tells the socket from a later file with its number */
};

/* 0 for anything but a socket. Unlike fstat, this leaves the program's files alone. */
static unsigned long socket_inode(int descriptor)
{
    static const char prefix[] = "socket:[";
    char path[32];
    char target[32] = {0};
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    if (readlink(path, target, sizeof target - 1) < 0 ||
        strncmp(target, prefix, sizeof prefix - 1) != 0)
        return 0;
    return strtoul(target + sizeof prefix - 1, NULL, 10);
}

/* Unlike Tutti's own sockets, the provider's stay open across exec. */
static bool is_providers(int descriptor, const struct sockaddr_storage *port)
{
    struct sockaddr_storage local = {0};
    return getsockname(descriptor, (struct sockaddr *)&local, &(socklen_t){sizeof local}) == 0 &&
           memcmp(&local, port, sizeof local) == 0 && fcntl(descriptor, F_GETFD) == 0;
}

/* The inode is read first. If another thread reuses the number in between, it is that of a file
 * which has been closed, and matches nothing later. */
static void note(tt_leaked_socket **list, int descriptor, const struct sockaddr_storage *port)
{
    unsigned long inode = socket_inode(descriptor);
    if (inode == 0 || !is_providers(descriptor, port))
        return;
    tt_leaked_socket *noted = malloc(sizeof *noted);
    if (!noted)
        return;
    *noted = (tt_leaked_socket){*list, descriptor, inode};
    *list = noted;
}

void tt_leaked_sockets_find(tt_leaked_socket **list, const struct fi_info *info,
                            struct fid *endpoint)
{
    /* The ports of other providers are not TCP's, so the program may be using the same number. */
    const char *provider = info->fabric_attr->prov_name;
    struct sockaddr_storage port = {0};
    if ((strcmp(provider, "tcp") != 0 && strcmp(provider, "tcp;ofi_rxm") != 0) ||
        fi_getname(endpoint, &port, &(size_t){sizeof port}) != 0)
        return;
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors));)
        if (entry->d_name[0] != '.')
            note(list, (int)strtol(entry->d_name, NULL, 10), &port);
    closedir(descriptors);
}

void tt_leaked_sockets_close(tt_leaked_socket **list)
{
    for (tt_leaked_socket *noted; (noted = *list); free(noted)) {
        if (socket_inode(noted->descriptor) == noted->inode)
            close(noted->descriptor);
        *list = noted->next;
    }
}
