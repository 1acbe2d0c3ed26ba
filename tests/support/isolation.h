/* Keeps a test's mounts and sockets apart from those of other programs. */
#ifndef TESTS_SUPPORT_ISOLATION_H
#define TESTS_SUPPORT_ISOLATION_H

#include <stdbool.h>

/* Moves this process into namespaces of its own, with an empty /dev/shm of one page. Loopback
 * stays down, unless the test runs over the network. */
bool isolate(void);

bool raise_loopback(void);

bool write_file(const char *path, const char *text);

#endif
