tutti_layer(transport select.c keeper.c remote.c remote_lane.c shm.c transport.c
            tcp/budget.c tcp/tcp.c tcp/conn.c tcp/connect.c tcp/poller.c tcp/socket_thread.c
            tcp/pair.c tcp/stripe.c)
include(fabric/sources.cmake)
