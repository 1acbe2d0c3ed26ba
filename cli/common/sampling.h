/* Times one way of doing something, or two in alternating batches. A machine's speed can change
 * within a run, so two ways are compared turn by turn. All ranks take the turns together. */
#ifndef COMMON_SAMPLING_H
#define COMMON_SAMPLING_H

#define TURNS_MAX_CALLS 512

typedef struct {
    void *context;
    /* The seconds for one call, from a batch of them. */
    double (*time_batch)(void *context, int side, int calls);
    /* Replaces each time by the largest that any rank has in its place. */
    void (*keep_slowest)(void *context, double *times, int count);
    int sides;     /* 1 or 2 */
    double budget; /* seconds; at least three turns are taken */
} turns;

typedef struct {
    double seconds[2]; /* each side's median */
    double ratio;      /* the median of the first side's time over the last's */
    int turns, calls;
} turns_result;

turns_result turns_take(const turns *plan);

#endif
