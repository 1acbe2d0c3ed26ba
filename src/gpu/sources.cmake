# The layer's host code, which the tests also build against a simulated driver.
set(TUTTI_GPU_SOURCES buffers.c device/context.c device/driver.c device/resource.c proxy/courier.c
                      proxy/job.c proxy/pack.c proxy/proxy.c proxy/window.c exec/bulk.c exec/check.c
                      exec/connect.c exec/direct.c exec/enqueue.c exec/fifo.c exec/import.c
                      exec/kernel_plan.c exec/match.c exec/memory.c exec/order.c exec/path.c
                      exec/process.c exec/proxy_launch.c exec/rank.c exec/service.c exec/sharing.c
                      exec/staged.c exec/stats.c exec/task_list.c exec/watch.c exec/work_buffer.c)
list(TRANSFORM TUTTI_GPU_SOURCES PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
