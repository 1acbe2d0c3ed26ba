/* The memory layout of what DLPack's capsules point to. */
#ifndef PYTHON_DLPACK_H
#define PYTHON_DLPACK_H

#include <stdint.h>

enum { DLPACK_HOST = 1, DLPACK_CUDA = 2, DLPACK_CUDA_PINNED = 3, DLPACK_CUDA_MANAGED = 13 };

enum {
    DLPACK_INT = 0,
    DLPACK_UINT = 1,
    DLPACK_FLOAT = 2,
    DLPACK_POINTER = 3,
    DLPACK_BFLOAT = 4,
    DLPACK_COMPLEX = 5,
    DLPACK_BOOL = 6,
    DLPACK_E4M3FN = 10,
    DLPACK_E5M2 = 12
};

enum { DLPACK_READ_ONLY = 1, DLPACK_COPIED = 2 };

/* A capsule named "dltensor" begins with this. */
typedef struct {
    char *data;
    int32_t device_kind;
    int32_t device_index;
    int32_t dimensions;
    uint8_t family;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for C order */
    uint64_t byte_offset;
} dlpack_tensor;

/* A capsule named "dltensor_versioned". */
typedef struct {
    uint32_t major;
    uint32_t minor;
    void *owner;
    void (*release)(void *);
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_versioned;

/* A capsule named "dlpack_exchange_api": the functions of an array library, in major version 1. */
typedef struct {
    uint32_t major;
    uint32_t minor;
    void *older_version;
    void (*unused[3])(void);
    /* Neither allocates nor takes a reference: the shape and the strides are the array's own.
     * Returns 0, or -1 with an exception. */
    int (*export_borrowed)(void *array, dlpack_tensor *tensor);
} dlpack_exchange_api;

#endif
