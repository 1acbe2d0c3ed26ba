/* A communicator's shared memory on one machine: an anonymous file with a section for each layer
 * that needs one. Sections start as zeros, and take pages only as they are touched. */
#ifndef TT_SHM_SEGMENT_H
#define TT_SHM_SEGMENT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "base/error.h"

/* Only the layer that a section is named after knows its layout. Each begins on a page. */
typedef enum {
    TT_SECTION_CONTROL,
    TT_SECTION_BOOTSTRAP,
    TT_SECTION_HOST,
    TT_SECTION_GPU,
    TT_SECTION_TRANSPORT,
    TT_SECTIONS
} tt_section;

typedef struct {
    /* These two keep their offsets in every version, so that different versions detect each other.
     * A release that changes a section's layout, or how calls are chunked, needs a new version. */
    uint64_t version;
    _Atomic uint64_t other_version; /* a refused process's version << 32 | its rank */

    uint64_t serial; /* random; tells segments apart */
    int32_t size;    /* of the communicator */
    int32_t creator; /* the rank that made the segment */
    uint64_t offsets[TT_SECTIONS];
} tt_segment_header;

/* This process's mapping, which all its ranks of the communicator share. */
typedef struct tt_segment {
    LIST_ENTRY(tt_segment) link;
    int references;
    size_t bytes;
    tt_segment_header *header;
    _Atomic(void *) process_data[TT_SECTIONS]; /* for each layer's per-process state */
} tt_segment;

static inline void *tt_segment_section(const tt_segment *segment, tt_section section)
{
    return (char *)segment->header + segment->header->offsets[section];
}

typedef struct {
    int size;
    bool is_shared; /* false if no other rank will map it */
    size_t bytes[TT_SECTIONS];
} tt_segment_layout;

/* The caller closes `*descriptor`, which is -1 unless the segment is shared. */
tutti_status tt_segment_create(const tt_segment_layout *layout, int creator, int *descriptor,
                               tt_segment **segment);

/* A segment of another version is TUTTI_ERR_MISMATCH, and is marked as having refused `rank`. */
tutti_status tt_segment_map(int descriptor, int rank, tt_segment **segment);

void tt_segment_retain(tt_segment *segment);
void tt_segment_release(tt_segment *segment);

/* TUTTI_ERR_MISMATCH, with its rank, if a process of another version has tried to map it. */
tutti_status tt_segment_check_versions(const tt_segment *segment, int *refused);

/* Sets this thread's last error. `other_rank` is -1 if it is not known. */
tutti_status tt_versions_differ(int rank, uint64_t version, int other_rank, uint64_t other);

#endif
