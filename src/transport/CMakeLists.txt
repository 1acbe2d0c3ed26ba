tutti_layer(transport choice.c keeper.c remote.c remote_lane.c shm.c transport.c
            tcp/budget.c tcp/carrier.c tcp/line.c tcp/mailbox.c tcp/poller.c tcp/porter.c
            tcp/route.c tcp/stripe.c)
include(fabric/sources.cmake)
