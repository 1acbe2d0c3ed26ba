tutti_layer(shm import.c ipc.c region.c segment.c snapshot.c unix_socket.c)
