/* Memory that ends at an inaccessible page, and starts at one if it is whole pages. */
#ifndef TESTS_SUPPORT_GUARD_H
#define TESTS_SUPPORT_GUARD_H

#include <stddef.h>

void *guarded_allocate(size_t bytes);
void guarded_release(void *buffer, size_t bytes);

#endif
