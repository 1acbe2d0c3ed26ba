/* Times one variant of an operation, or several in alternating batches. A sample is one batch of
 * each variant. A machine's speed drifts, so variants are compared sample by sample. Collective. */
#ifndef COMMON_SAMPLING_H
#define COMMON_SAMPLING_H

#define SAMPLING_MAX_CALLS 512
#define SAMPLING_MAX_VARIANTS 8

typedef struct {
    void *context;
    /* The seconds for one call, from a batch of them. */
    double (*time_batch)(void *context, int variant, int calls);
    /* Replaces each time by its maximum over all ranks. */
    void (*max_over_ranks)(void *context, double *times, int count);
    int variants;
    double budget; /* seconds; at least three samples are taken */
} sampling_spec;

typedef struct {
    double seconds[SAMPLING_MAX_VARIANTS]; /* each variant's median */
    double ratio; /* the median of the rival's time over the last variant's */
    int rival;    /* the fastest variant before the last, or 0 if there is none */
    int samples, calls;
} sampling_result;

sampling_result sampling_run(const sampling_spec *spec);

#endif
