/* libfabric, loaded at run time. All of it but these functions is inline in its headers. */
#ifndef TT_TRANSPORT_FABRIC_LIBRARY_H
#define TT_TRANSPORT_FABRIC_LIBRARY_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct {
    __typeof__(fi_version) *version;
    __typeof__(fi_getinfo) *getinfo;
    __typeof__(fi_dupinfo) *dupinfo;
    __typeof__(fi_freeinfo) *freeinfo;
    __typeof__(fi_fabric) *fabric;
    __typeof__(fi_strerror) *strerror;
} tt_libfabric_functions;

/* Valid once a load has succeeded. */
extern tt_libfabric_functions tt_libfabric;

tutti_status tt_libfabric_load(void);

/* Every use lies between these two, since libfabric finalizes itself at exit while our threads may
 * still run. From then on, entering returns false and needs no leave. */
bool tt_libfabric_enter(void);
void tt_libfabric_leave(void);

/* `code` is what `function` returned. */
TT_COLD void tt_libfabric_describe(const char *function, long code);

static inline tutti_status tt_libfabric_check(const char *function, long code)
{
    if (code == 0)
        return TUTTI_OK;
    tt_libfabric_describe(function, code);
    return TUTTI_ERR_SYSTEM;
}

#define TT_FI_TRY(function, ...) TT_TRY(tt_libfabric_check(#function, function(__VA_ARGS__)))

#endif
