/* Times one variant of an operation, or two in alternating batches. A sample is one batch of each
 * variant. A machine's speed drifts, so variants are compared sample by sample. Collective. */
#ifndef COMMON_SAMPLING_H
#define COMMON_SAMPLING_H

#define SAMPLING_MAX_CALLS 512

typedef struct {
    void *context;
    /* The seconds for one call, from a batch of them. */
    double (*time_batch)(void *context, int variant, int calls);
    /* Replaces each time by its maximum over all ranks. */
    void (*max_over_ranks)(void *context, double *times, int count);
    int variants;  /* 1 or 2 */
    double budget; /* seconds; at least three samples are taken */
} sampling_spec;

typedef struct {
    double seconds[2]; /* each variant's median */
    double ratio;      /* the median of the first variant's time over the last's */
    int samples, calls;
} sampling_result;

sampling_result sampling_run(const sampling_spec *spec);

#endif
