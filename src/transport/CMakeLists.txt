tutti_layer(transport remote.c remote_faults.c remote_lane.c remote_resend.c select.c shm.c
            transport.c tcp/budget.c tcp/conn.c tcp/connect.c tcp/pair.c tcp/poller.c tcp/socket_pool.c
            tcp/socket_thread.c tcp/stripe.c tcp/tcp.c)
include(fabric/sources.cmake)
