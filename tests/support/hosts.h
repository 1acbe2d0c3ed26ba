/* Several hosts on one switch, made of network namespaces. All of it lives inside a namespace of
 * the test's own, so nothing leaves it, outlasts it or clashes with another run.
 *
 * Host h has lo, and eth0 with 10.77.0.(h+1)/24 and fd77::(h+1)/64. Hosts share the hostname and
 * the file system, but no abstract socket, so each is a machine of its own. */
#ifndef TESTS_SUPPORT_HOSTS_H
#define TESTS_SUPPORT_HOSTS_H

#include "base/compiler.h"

#define HOSTS_LIMIT 8
#define HOSTS_SWITCH (-1) /* where the caller starts: bridge br0, with ports port0, port1, ... */

/* Skips the test without the privilege or iproute2. Call it before any thread starts. It unsets
 * TUTTI_IFACE, and gives the process its own mounts. A later call replaces the hosts. */
void hosts_create(int count);

/* Moves the calling thread, and so the threads and processes that it starts. */
void hosts_enter(int host);

/* For `nsenter --net=PATH`. */
const char *hosts_path(int host);
const char *hosts_address(int host);

/* Runs a shell command there, which must succeed. */
TT_PRINTF(2) void hosts_shell(int host, const char *format, ...);

/* Silently drops the packets between the hosts whose bits are set and the others. 0 restores the
 * network. */
void hosts_partition(unsigned mask);

/* Limits a host's link in each direction. */
void hosts_limit(int host, int megabits);

/* Shows `text` in place of an existing file, such as /etc/hosts, to this test's processes alone. */
void hosts_replace_file(const char *path, const char *text);

#endif
