#include "private_variables.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/fail.h"

typedef struct variable {
    struct variable *next;
    const void *library;
    atomic_bool was_read; /* relaxed: it guards no data */
    char assignment[];
} variable;

static variable *of_libraries;
static _Thread_local char of_thread[64];

/* NULL if it assigns to another name. */
static char *value_in(char *assignment, const char *name)
{
    size_t length = strlen(name);
    bool matches = strncmp(assignment, name, length) == 0 && assignment[length] == '=';
    return matches ? assignment + length + 1 : NULL;
}

static const void *library_at(const void *address)
{
    Dl_info found;
    return dladdr(address, &found) ? found.dli_fbase : NULL;
}

/* The name comes first, so that no other variable costs a dladdr. */
static variable *find(const void *address, const char *name)
{
    variable *each = of_libraries;
    while (each && !(value_in(each->assignment, name) && each->library == library_at(address)))
        each = each->next;
    return each;
}

char *getenv(const char *name)
{
    variable *own = find(__builtin_return_address(0), name);
    if (own)
        atomic_store_explicit(&own->was_read, true, memory_order_relaxed);
    char *value = value_in(own ? own->assignment : of_thread, name);
    for (char **entry = environ; !value && entry && *entry; entry++)
        value = value_in(*entry, name);
    return value;
}

void private_variable_for_thread(const char *name, int value)
{
    snprintf(of_thread, sizeof of_thread, "%s=%d", name, value);
}

void private_variable_for_library(const void *address, const char *assignment)
{
    variable *added = allocate(1, sizeof *added + strlen(assignment) + 1);
    added->next = of_libraries;
    added->library = library_at(address);
    strcpy(added->assignment, assignment);
    of_libraries = added;
}

const char *private_variable_unread(const void *address)
{
    const void *library = library_at(address);
    for (variable *each = of_libraries; each; each = each->next)
        if (each->library == library &&
            !atomic_load_explicit(&each->was_read, memory_order_relaxed))
            return each->assignment;
    return NULL;
}

bool private_variable_was_read(const void *address, const char *name)
{
    variable *own = find(address, name);
    return own && atomic_load_explicit(&own->was_read, memory_order_relaxed);
}
