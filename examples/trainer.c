#include "trainer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cuda.h"
#include "common/fail.h"

#ifdef KERNEL_FILE
__asm__(".pushsection .rodata\n.balign 16\nkernel_bytes: .incbin \"" KERNEL_FILE "\"\n.popsection");
extern const char kernel_bytes[] __attribute__((visibility("hidden")));
static const void *const kernel_image = kernel_bytes;
#else
static const void *const kernel_image = NULL;
#endif

bool trainer_can_use_gpu(void)
{
    return tutti_gpu_support() == TUTTI_OK && kernel_image;
}

/* The file is mapped and sampled, so its size does not matter. */
static void map_text(trainer *self, const char *path)
{
    struct stat about;
    int file = open(path, O_RDONLY | O_NONBLOCK);
    if (file < 0 || fstat(file, &about) != 0)
        FAIL_RUN("cannot read \"%s\": %s", path, strerror(errno));
    if (!S_ISREG(about.st_mode))
        FAIL_RUN("\"%s\" is a %s, but the text must be a plain file", path,
                 S_ISDIR(about.st_mode) ? "folder" : "pipe or device");
    self->length = (size_t)about.st_size;
    if (self->length <= CONTEXT)
        FAIL_RUN("\"%s\" has %zu bytes, but the model needs at least %d to learn from", path,
                 self->length, CONTEXT + 1);
    self->text = mmap(NULL, self->length, PROT_READ, MAP_PRIVATE, file, 0);
    if (self->text == MAP_FAILED)
        FAIL_RUN("cannot map \"%s\": %s", path, strerror(errno));
    madvise((void *)self->text, self->length, MADV_RANDOM);
    close(file);
}

static uint64_t random_at(uint64_t index)
{
    for (int round = 0; round < 3; round++)
        index = ((index ^ index >> 32) + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return index ^ index >> 32;
}

void trainer_open(trainer *self, const char *path, bool gpu)
{
    *self = (trainer){.model = allocate(1, sizeof(model)), .stream = TUTTI_HOST};
    map_text(self, path);
    for (int i = 0; i < WEIGHTS; i++)
        self->model->parameters.value.flat[i] = (float)(random_at(i) % 2001) * 1e-4F - 0.1F;
    if (!gpu)
        return;
    model *initial = self->model;
    self->kernel = cuda_kernel(kernel_image, "run_stage");
    self->stream = cuda_stream_create();
    self->model = cuda_alloc(sizeof(model));
    cuda_copy(self->model, initial, sizeof(model), self->stream);
    free(initial);
}

void trainer_close(trainer *self)
{
    munmap((void *)self->text, self->length);
    if (self->stream == TUTTI_HOST) {
        free(self->model);
        return;
    }
    cuda_stream_destroy(self->stream);
    cuda_free(self->model);
}

static void run_stage(trainer *self, stage which, int pieces)
{
    if (self->stream != TUTTI_HOST) {
        void *arguments[] = {&self->model, &self->batch, &which, &pieces};
        cuda_launch(self->kernel, pieces, arguments, self->stream);
        return;
    }
    for (int i = 0; i < pieces; i++)
        run_piece(self->model, &self->batch, which, i);
}

/* The parts divide one batch, so more of them mean less work for each. */
static void draw_batch(trainer *self, int step, int part, int parts)
{
    batch *b = &self->batch;
    b->count = (MAX_EXAMPLES + parts - 1) / parts;
    b->share = 1 / (float)(b->count * parts);
    for (int example = 0; example < b->count; example++) {
        uint64_t draw = random_at((uint64_t)step << 32 | (uint64_t)(part * b->count + example));
        memcpy(b->bytes[example], self->text + draw % (self->length - CONTEXT), CONTEXT + 1);
    }
}

void trainer_compute_gradient(trainer *self, int step, int part, int parts)
{
    draw_batch(self, step, part, parts);
    run_stage(self, EACH_EXAMPLE, self->batch.count);
    run_stage(self, EACH_SYMBOL, SYMBOLS);
}

void trainer_update(trainer *self, int step)
{
    self->batch.step = step;
    run_stage(self, EACH_WEIGHT, WEIGHTS);
}

static void fetch(const trainer *self, tutti_comm *comm, void *to, const void *from, size_t bytes)
{
    if (self->stream == TUTTI_HOST) {
        memcpy(to, from, bytes);
        return;
    }
    /* tutti_sync first: after a fault it returns the cause, while the stream would block. */
    require_ok(tutti_sync(comm));
    cuda_copy(to, from, bytes, self->stream);
}

void trainer_show_progress(trainer *self, tutti_comm *comm)
{
    int step = self->batch.step;
    if (step != 1 && step % (STEPS / 8) != 0)
        return;
    float loss;
    fetch(self, comm, &loss, &self->model->step_result.loss, sizeof loss);
    if (tutti_rank(comm) == 0)
        printf("step %3d  loss %.3f\n", step, loss);
    fflush(stdout);
}

uint64_t trainer_checksum(const trainer *self, tutti_comm *comm)
{
    uint32_t *bits = allocate(WEIGHTS, sizeof *bits);
    fetch(self, comm, bits, &self->model->parameters.value, sizeof(weights));
    uint64_t sum = 0;
    for (int i = 0; i < WEIGHTS; i++)
        sum = random_at(sum ^ bits[i]);
    free(bits);
    return sum;
}

bool trainer_compare_weights(trainer *self, tutti_comm *comm)
{
    uint64_t own = trainer_checksum(self, comm);
    uint64_t *all = allocate((size_t)tutti_size(comm), sizeof *all);
    require_ok(tutti_allgather(comm, &own, all, 1, TUTTI_U64, TUTTI_HOST));
    bool same = true;
    for (int rank = 0; rank < tutti_size(comm); rank++) {
        same = same && all[rank] == own;
        if (tutti_rank(comm) == 0)
            printf("rank %d: weight checksum %016" PRIx64 "\n", rank, all[rank]);
    }
    if (tutti_rank(comm) == 0)
        puts(same ? "Every rank has the same weights." : "The ranks' weights DIFFER.");
    free(all);
    return same;
}
