# The layer's host code, which the tests also build against a simulated driver.
set(TUTTI_GPU_SOURCES account.c admission.c buffers.c bulk.c census.c context.c direct.c driver.c
                      enqueue.c house.c import.c lane.c link.c meeting.c memory.c order.c rank.c
                      resource.c role.c route.c service.c staged.c table.c turn.c watch.c
                      proxy/courier.c proxy/job.c proxy/launch.c proxy/pack.c proxy/proxy.c
                      proxy/window.c)
list(TRANSFORM TUTTI_GPU_SOURCES PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
