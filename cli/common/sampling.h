/* Times one way of doing something, or two in alternating batches. A machine's speed can change
 * within a run, so two ways are compared turn by turn. All ranks take the turns together. */
#ifndef COMMON_SAMPLING_H
#define COMMON_SAMPLING_H

#define SAMPLING_MAX_CALLS 512

typedef struct {
    void *context;
    /* The seconds for one call, from a batch of them. */
    double (*time_batch)(void *context, int variant, int calls);
    /* Replaces each time by the largest that any rank has in its place. */
    void (*max_over_ranks)(void *context, double *times, int count);
    int variants;  /* 1 or 2 */
    double budget; /* seconds; at least three turns are taken */
} sampling_spec;

typedef struct {
    double seconds[2]; /* each side's median */
    double ratio;      /* the median of the first side's time over the last's */
    int samples, calls;
} sampling_result;

sampling_result sampling_run(const sampling_spec *spec);

#endif
