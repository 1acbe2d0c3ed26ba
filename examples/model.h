/* A small language model: it predicts a byte from the few before it, through one hidden layer.
 *
 * A training step is three stages, and each stage is many independent pieces. The CPU runs
 * the pieces in a loop and the GPU runs one in each thread, so both use the code below. */
#ifndef EXAMPLES_MODEL_H
#define EXAMPLES_MODEL_H

#include <math.h>
#include <string.h>

#ifdef __CUDACC__
#define MODEL_FUNCTION static __device__
#else
#define MODEL_FUNCTION static inline
#endif

enum { SYMBOLS = 256, CONTEXT = 4, HIDDEN = 64, MAX_EXAMPLES = 256 };

typedef struct {
    float embedding[CONTEXT][SYMBOLS][HIDDEN];
    float output[SYMBOLS][HIDDEN];
} layers;

enum { WEIGHTS = sizeof(layers) / sizeof(float) };

typedef union {
    layers in;
    float flat[WEIGHTS];
} weights;

/* The state that persists between steps. It is the same on every rank. */
typedef struct {
    weights value, momentum, variance;
} parameters;

/* What the ranks sum in each step, as one array of floats. */
typedef struct {
    weights gradient;
    float loss;
} step_result;

typedef struct {
    parameters parameters;
    step_result step_result;
    float hidden[MAX_EXAMPLES][HIDDEN], hidden_error[MAX_EXAMPLES][HIDDEN];
    float scores[MAX_EXAMPLES][SYMBOLS]; /* logits, and after the softmax their errors */
    float losses[MAX_EXAMPLES];
} model;

/* One rank's examples for one step: each is a context, and the byte that follows it. */
typedef struct {
    int step, count;
    float share; /* one example's weight among those of all the ranks */
    unsigned char bytes[MAX_EXAMPLES][CONTEXT + 1];
} batch;

typedef enum { EACH_EXAMPLE, EACH_SYMBOL, EACH_WEIGHT } stage;

MODEL_FUNCTION void add_scaled(float *__restrict sum, const float *row, float scale)
{
    for (int unit = 0; unit < HIDDEN; unit++)
        sum[unit] += scale * row[unit];
}

MODEL_FUNCTION void forward(model *m, const batch *b, int example)
{
    const layers *w = &m->parameters.value.in;
    float hidden[HIDDEN] = {0};
    for (int place = 0; place < CONTEXT; place++)
        add_scaled(hidden, w->embedding[place][b->bytes[example][place]], 1);
    for (int unit = 0; unit < HIDDEN; unit++)
        m->hidden[example][unit] = hidden[unit] = fmaxf(hidden[unit], 0);
    for (int symbol = 0; symbol < SYMBOLS; symbol++) {
        float score = 0;
        for (int unit = 0; unit < HIDDEN; unit++)
            score += w->output[symbol][unit] * hidden[unit];
        m->scores[example][symbol] = score;
    }
}

MODEL_FUNCTION void softmax(model *m, const batch *b, int example)
{
    float *scores = m->scores[example];
    int answer = b->bytes[example][CONTEXT];
    float top = scores[0];
    for (int symbol = 1; symbol < SYMBOLS; symbol++)
        top = fmaxf(top, scores[symbol]);
    float margin = top - scores[answer];
    float total = 0;
    for (int symbol = 0; symbol < SYMBOLS; symbol++) {
        /* The floor keeps denormal numbers, which are slow on CPUs, out of the gradients. */
        scores[symbol] = expf(fmaxf(scores[symbol] - top, -20));
        total += scores[symbol];
    }
    m->losses[example] = (margin + logf(total)) * b->share;
    for (int symbol = 0; symbol < SYMBOLS; symbol++)
        scores[symbol] = (scores[symbol] / total - (float)(symbol == answer)) * b->share;
}

MODEL_FUNCTION void backward(model *m, int example)
{
    float error[HIDDEN] = {0};
    for (int symbol = 0; symbol < SYMBOLS; symbol++)
        add_scaled(error, m->parameters.value.in.output[symbol], m->scores[example][symbol]);
    for (int unit = 0; unit < HIDDEN; unit++)
        m->hidden_error[example][unit] = m->hidden[example][unit] > 0 ? error[unit] : 0;
}

/* Sums the gradient of one symbol's weights over the examples. */
MODEL_FUNCTION void collect(model *m, const batch *b, int symbol)
{
    layers *gradient = &m->step_result.gradient.in;
    float output[HIDDEN] = {0};
    for (int example = 0; example < b->count; example++)
        add_scaled(output, m->hidden[example], m->scores[example][symbol]);
    memcpy(gradient->output[symbol], output, sizeof output);
    for (int place = 0; place < CONTEXT; place++) {
        float embedding[HIDDEN] = {0};
        for (int example = 0; example < b->count; example++)
            if (b->bytes[example][place] == symbol)
                add_scaled(embedding, m->hidden_error[example], 1);
        memcpy(gradient->embedding[place][symbol], embedding, sizeof embedding);
    }
}

MODEL_FUNCTION void sum_losses(model *m, const batch *b)
{
    m->step_result.loss = 0;
    for (int example = 0; example < b->count; example++)
        m->step_result.loss += m->losses[example];
}

/* Adam, with a rate that falls as the steps go by. */
MODEL_FUNCTION void update(model *m, const batch *b, int i)
{
    parameters *p = &m->parameters;
    float gradient = m->step_result.gradient.flat[i];
    float rate = 2 / (100 + (float)b->step);
    p->momentum.flat[i] = 0.9F * p->momentum.flat[i] + 0.1F * gradient;
    p->variance.flat[i] = 0.99F * p->variance.flat[i] + 0.01F * gradient * gradient;
    p->value.flat[i] -= rate * p->momentum.flat[i] / (sqrtf(p->variance.flat[i]) + 1e-6F);
}

MODEL_FUNCTION void run_piece(model *m, const batch *b, stage which, int i)
{
    switch (which) {
    case EACH_EXAMPLE:
        forward(m, b, i);
        softmax(m, b, i);
        backward(m, i);
        break;
    case EACH_SYMBOL:
        collect(m, b, i);
        if (i == 0)
            sum_losses(m, b);
        break;
    case EACH_WEIGHT:
        update(m, b, i);
        break;
    }
}

#endif
