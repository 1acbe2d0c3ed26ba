#include "common/sampling.h"

#include <string.h>

#include "common/timing.h"

#define MIN_SAMPLES 3
#define MAX_SAMPLES 1024
#define SAMPLES_PER_BUDGET 32

static double job_seconds_since(const sampling_spec *spec, int64_t start)
{
    double seconds = seconds_since(start);
    spec->max_over_ranks(spec->context, &seconds, 1);
    return seconds;
}

static double time_sample(const sampling_spec *spec, int calls)
{
    int64_t start = clock_now();
    for (int variant = 0; variant < spec->variants; variant++)
        spec->time_batch(spec->context, variant, calls);
    return job_seconds_since(spec, start);
}

/* Warms up, and finds a batch length that fits many samples into the budget. */
static int choose_calls(const sampling_spec *spec)
{
    /* The first sample includes page faults and connection setup, so it is discarded. */
    time_sample(spec, 1);
    int calls = 1;
    while (calls < SAMPLING_MAX_CALLS &&
           time_sample(spec, calls) < spec->budget / SAMPLES_PER_BUDGET)
        calls *= 2;
    return calls;
}

/* Keeps the samples in their order. */
static double median_of_copy(const double *times, int samples)
{
    double sorted[MAX_SAMPLES];
    memcpy(sorted, times, (size_t)samples * sizeof *times);
    return median(sorted, (size_t)samples);
}

sampling_result sampling_run(const sampling_spec *spec)
{
    double times[SAMPLING_MAX_VARIANTS][MAX_SAMPLES] = {{0}};
    double ratios[MAX_SAMPLES];
    sampling_result result = {.calls = choose_calls(spec)};
    int64_t start = clock_now();
    int sample = 0;
    for (; sample < MIN_SAMPLES ||
           (sample < MAX_SAMPLES && job_seconds_since(spec, start) < spec->budget);
         sample++) {
        for (int i = 0; i < spec->variants; i++) {
            int variant = (sample + i) % spec->variants;
            times[variant][sample] = spec->time_batch(spec->context, variant, result.calls);
        }
    }
    result.samples = sample;
    int last = spec->variants - 1;
    for (int variant = 0; variant <= last; variant++) {
        result.seconds[variant] = median_of_copy(times[variant], result.samples);
        if (variant < last && result.seconds[variant] < result.seconds[result.rival])
            result.rival = variant;
    }
    for (int i = 0; i < result.samples; i++)
        ratios[i] = times[result.rival][i] / times[last][i];
    result.ratio = median(ratios, (size_t)result.samples);
    return result;
}
