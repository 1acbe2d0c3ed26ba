/* One rank's copy of the model, on the host or on a GPU, and the text that it learns from. */
#ifndef EXAMPLES_TRAINER_H
#define EXAMPLES_TRAINER_H

#include <stdbool.h>

#include "model.h"
#include "tutti.h"

#define STEPS 400

typedef struct {
    model *model; /* in GPU memory, unless the stream is TUTTI_HOST */
    void *stream;
    void *kernel;
    const unsigned char *text;
    size_t length;
    batch batch;
} trainer;

/* Whether this build has the model's kernel and the library can use a GPU. */
bool trainer_can_use_gpu(void);

/* Every rank starts from the same weights. For a GPU, its device must be current. */
void trainer_open(trainer *self, const char *path, bool gpu);
void trainer_close(trainer *self);

/* Runs one part of the step's examples forward and backward, into model->step_result. */
void trainer_compute_gradient(trainer *self, int step, int part, int parts);

/* Moves the weights along the gradient in model->step_result. */
void trainer_update(trainer *self, int step);

/* Rank 0 prints the loss now and then. */
void trainer_show_progress(trainer *self, tutti_comm *comm);

/* Of this rank's weights. */
uint64_t trainer_checksum(const trainer *self, tutti_comm *comm);

/* Collective. Rank 0 prints every rank's checksum of its weights; false if any two differ. */
bool trainer_compare_weights(trainer *self, tutti_comm *comm);

#endif
