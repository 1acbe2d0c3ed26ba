tutti_layer(shm import.c inbox.c ipc.c region.c segment.c snapshot.c unix_socket.c)
