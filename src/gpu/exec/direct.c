#include "gpu/exec/direct.h"

#include "gpu/buffers.h"
#include "gpu/exec/rank.h"
#include "gpu/kernel/tree_types.h"

#define MIN_TILE ((uint64_t)TT_GPU_DIRECT_THREADS * TT_GPU_PACK_BYTES)
#define MAX_TILE ((uint64_t)128 << 10)
#define MAX_WORK_BYTES ((size_t)256 << 10) /* a longer group takes several launches */
/* Bytes read and written, per multiprocessor. Less does not pay for a further launch. */
#define MIN_BULK_TRAFFIC ((uint64_t)256 << 10)

static tt_gpu *leader_of(const tt_gpu_launch_group *group)
{
    return group->lists[0]->gpu;
}

/* Small tiles spread a short call over the GPU; large ones have less overhead. */
static void cut_into_tiles(tt_gpu *gpu, uint64_t blocks)
{
    tt_gpu_job *jobs = gpu->items.memory.data;
    size_t count = gpu->items.used / sizeof *jobs;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += tt_gpu_job_bytes(&jobs[i]);
    uint64_t tile = MIN_TILE;
    while (tile < MAX_TILE && tile * blocks < total / 2)
        tile *= 2;

    tt_gpu_work_header *header = tt_gpu_work_header_of(&gpu->work);
    header->tile_bytes = (uint32_t)tile;
    for (size_t i = 0; i < count; i++) {
        jobs[i].first_tile = header->tiles;
        header->tiles += TT_DIVIDE_UP(tt_gpu_job_bytes(&jobs[i]), tile);
    }
}

static tutti_status launch(const tt_gpu_launch_group *group)
{
    tt_gpu *gpu = leader_of(group);
    uint64_t blocks = tt_gpu_limit_blocks(
        group, (uint64_t)tt_gpu_stream_sms(gpu, group->lists[0]->streams[TT_GPU_DIRECT]) *
                   TT_GPU_DIRECT_BLOCKS_PER_SM);
    for (size_t i = 0; i < group->count; i++)
        group->lists[i]->launched = true;
    cut_into_tiles(gpu, blocks);
    blocks = TT_MAX(1, TT_MIN(blocks, tt_gpu_work_header_of(&gpu->work)->tiles));
    tt_gpu_arguments arguments;
    TT_TRY(
        tt_gpu_work_seal(group, (tt_gpu_work_needs){.item_bytes = sizeof(tt_gpu_job)}, &arguments));
    return tt_cuda_launch(&(tt_cuda_kernel_call){gpu->context->kernels[TT_KERNEL_DIRECT],
                                                 (unsigned)blocks, TT_GPU_DIRECT_THREADS,
                                                 &arguments, tt_gpu_arguments_bytes(&arguments)},
                          group->lists[0]->streams[TT_GPU_DIRECT]);
}

tutti_status tt_gpu_direct_start(const tt_gpu_launch_group *group)
{
    TT_TRY(tt_gpu_order_join(group->lists, group->count, TT_GPU_DIRECT));
    return tt_gpu_work_start(group);
}

tutti_status tt_gpu_direct_finish(const tt_gpu_launch_group *group)
{
    if (group->count == 1 && leader_of(group)->items.used == 0) {
        group->lists[0]->completion_due = false;
        return TUTTI_OK;
    }
    TT_TRY(launch(group));
    return tt_gpu_order_fork(group->lists, group->count, TT_GPU_DIRECT);
}

/* The jobs of one launch run at once, so a call that depends on one of them starts another. */
static tutti_status flush_if_needed(const tt_gpu_launch_group *group, bool depends)
{
    tt_gpu *gpu = leader_of(group);
    if (gpu->items.used == 0 || (!depends && gpu->work.used + gpu->items.used < MAX_WORK_BYTES))
        return TUTTI_OK;
    TT_TRY(launch(group));
    return tt_gpu_work_start(group);
}

static bool is_plain_sum(const tt_gpu_job *job)
{
    return job->action == TT_GPU_REDUCE && job->sources > 1 && !job->scalars &&
           tt_gpu_is_float_sum(job->type, job->op);
}

static bool suits_bulk(const tt_gpu *gpu, const tt_gpu_job *job, char *const *operands)
{
    unsigned count = (unsigned)job->sources + job->destinations;
    if (tt_gpu_job_bytes(job) * count < MIN_BULK_TRAFFIC * (uint64_t)gpu->context->device.sms ||
        TT_MAX(job->sources, job->destinations) > TT_GPU_BULK_WIDE || gpu->settings.profile)
        return false;
    for (unsigned i = 0; i < count; i++)
        if ((uintptr_t)operands[i] % TT_GPU_PACK_BYTES != 0)
            return false;
    return job->action == TT_GPU_COPY || is_plain_sum(job);
}

/* If the job suits a bulk kernel, launches all but its tail, which stays in `job` and `operands`.
 * So a direct launch always follows, and sets the completion flags. */
static tutti_status launch_bulk(const tt_gpu_launch_group *group, tt_gpu_job *job, char **operands)
{
    tt_gpu *gpu = leader_of(group);
    uint64_t bytes = (tt_gpu_job_bytes(job) - 1) / TT_GPU_PACK_BYTES * TT_GPU_PACK_BYTES;
    uint64_t blocks = TT_DIVIDE_UP(bytes, (uint64_t)TT_GPU_DIRECT_THREADS * TT_GPU_PACK_BYTES);
    /* With few blocks the direct kernel is faster, as it has more loads in flight. */
    if (!suits_bulk(gpu, job, operands) || tt_gpu_limit_blocks(group, blocks) < blocks)
        return TUTTI_OK;
    group->lists[0]->launched = true;
    tt_gpu_work_header *header = tt_gpu_work_header_of(&gpu->work);
    tt_gpu_bulk bulk = {.launch = header->begun ? NULL : &gpu->state->launches[group->mode],
                        .bytes = bytes,
                        .source_count = job->sources,
                        .destination_count = job->destinations,
                        .divisor = job->op == TUTTI_AVG ? job->ranks : 1,
                        .type = job->type};
    header->begun = true;
    memcpy(bulk.sources, operands, job->sources * sizeof *operands);
    memcpy(bulk.destinations, operands + job->sources, job->destinations * sizeof *operands);
    job->count -= bulk.bytes / tt_gpu_job_unit(job);
    for (int i = 0; i < job->sources + job->destinations; i++)
        operands[i] += bulk.bytes;

    tt_kernel kernel = job->sources > TT_GPU_BULK_NARROW ? TT_KERNEL_WIDE : TT_KERNEL_NARROW;
    return tt_cuda_launch(&(tt_cuda_kernel_call){gpu->context->kernels[kernel], (unsigned)blocks,
                                                 TT_GPU_DIRECT_THREADS, &bulk, sizeof bulk},
                          group->lists[0]->streams[group->mode]);
}

static tutti_status add_job(const tt_gpu_launch_group *group, tt_gpu_job job, char **operands)
{
    if (job.count == 0 || job.destinations == 0)
        return TUTTI_OK;
    TT_TRY(launch_bulk(group, &job, operands));
    tt_gpu *gpu = leader_of(group);
    uint32_t at;
    size_t bytes = ((size_t)job.sources + job.destinations) * sizeof *operands;
    TT_TRY(tt_gpu_work_add(&gpu->work, operands, bytes, &job.operands));
    return tt_gpu_work_add(&gpu->items, &job, sizeof job, &at);
}

static tutti_status add_copy(const tt_gpu_launch_group *group, tt_gpu_range from, char *to)
{
    tt_gpu_job job = {from.bytes, .sources = 1, .destinations = to != from.start};
    return add_job(group, job, (char *[]){from.start, to});
}

tutti_status tt_gpu_direct_add_transfer(const tt_gpu_launch_group *group, const tt_gpu_task *send,
                                        const tt_gpu_task *receive)
{
    TT_TRY(flush_if_needed(group, send->depends || receive->depends));
    return add_copy(group, tt_gpu_block_of(send->call, 1, TT_IN, 0), receive->call->out);
}

/* One collective, as all ranks called it. */
typedef struct {
    const tt_gpu_launch_group *group;
    const tt_gpu_task *const *tasks;
    const tt_signature *signature;
    int ranks;
} collective;

static tt_gpu_range block_at(const collective *c, int rank, tt_space space, int block)
{
    return tt_gpu_block_of(c->tasks[rank]->call, c->ranks, space, block);
}

/* An in-place all-to-all swaps the two ranks' blocks. */
static tutti_status add_pair(const collective *c, int a, int b)
{
    tt_gpu_range from_a = block_at(c, a, TT_IN, b);
    tt_gpu_range from_b = block_at(c, b, TT_IN, a);
    char *to_a = block_at(c, a, TT_OUT, b).start;
    char *to_b = block_at(c, b, TT_OUT, a).start;
    if (a == b)
        return add_copy(c->group, from_a, to_a);
    if (c->tasks[a]->call->in_place || c->tasks[b]->call->in_place) {
        tt_gpu_job job = {from_a.bytes, .sources = 2, .destinations = 2, .action = TT_GPU_EXCHANGE};
        return add_job(c->group, job, (char *[]){from_a.start, from_b.start, to_b, to_a});
    }
    TT_TRY(add_copy(c->group, from_a, to_b));
    return add_copy(c->group, from_b, to_a);
}

static tutti_status add_scalars(const collective *c, int ranks, uint32_t *at)
{
    tt_gpu_work_buffer *work = &leader_of(c->group)->work;
    TT_TRY(tt_gpu_work_add(work, NULL, (size_t)ranks * sizeof(tt_gpu_scalar), at));
    for (int rank = 0; rank < ranks; rank++) {
        const tt_call *call = c->tasks[rank]->call;
        TT_GPU_AT(tt_gpu_scalar, work->memory.data, *at)
        [rank] = (tt_gpu_scalar){call->scalar, call->scalar_on_gpu};
    }
    return TUTTI_OK;
}

typedef struct {
    int first;
    int end;
} rank_range;

static rank_range senders_of(const collective *c, int block)
{
    tt_kind kind = c->signature->kind;
    if (tt_kind_reduces(kind))
        return (rank_range){0, tt_kind_reduced_ranks(kind, block, c->ranks)};
    int sender = TT_KIND_HAS(kind, TT_KIND_FROM_ROOT) ? c->signature->root : block;
    return (rank_range){sender, sender + 1};
}

static rank_range receivers_of(const collective *c, int block)
{
    if (tt_gpu_has_blocks(c->tasks[0]->call, TT_IN) || tt_kind_is_prefix(c->signature->kind))
        return (rank_range){block, block + 1};
    if (TT_KIND_HAS(c->signature->kind, TT_KIND_TO_ROOT))
        return (rank_range){c->signature->root, c->signature->root + 1};
    return (rank_range){0, c->ranks};
}

/* In a prefix reduction, `block` is the rank that gets the result. */
static tutti_status add_block(const collective *c, int block, tt_gpu_job job)
{
    char *operands[2 * TT_GPU_MAX_RANKS];
    rank_range senders = senders_of(c, block);
    rank_range receivers = receivers_of(c, block);
    tt_gpu_range first = block_at(c, senders.first, TT_IN, block);
    job.count = first.bytes / tt_gpu_job_unit(&job);
    for (int rank = senders.first; rank < senders.end; rank++)
        operands[job.sources++] = block_at(c, rank, TT_IN, block).start;
    for (int rank = receivers.first; rank < receivers.end; rank++) {
        char *to = block_at(c, rank, TT_OUT, block).start;
        if (job.action == TT_GPU_REDUCE || to != first.start)
            operands[job.sources + job.destinations++] = to;
    }
    return add_job(c->group, job, operands);
}

/* A job without its operands, for results that have the inputs of ranks 0 to `ranks` - 1, or so
 * many terms. */
static tutti_status begin_job(const collective *c, int ranks, tt_gpu_job *job)
{
    bool scales = c->signature->op == TT_OP_PREMUL_SUM;
    bool reduces = tt_kind_reduces(c->signature->kind) && (ranks > 1 || scales);
    *job = (tt_gpu_job){.ranks = (uint32_t)ranks,
                        .action = reduces ? TT_GPU_REDUCE : TT_GPU_COPY,
                        .type = c->signature->type,
                        .op = c->signature->op,
                        .final = true};
    int owners = tt_kind_has_terms(c->signature->kind) ? c->ranks : ranks;
    return scales ? add_scalars(c, owners, &job->scalars) : TUTTI_OK;
}

/* The highest rank first: a result in place overwrites an input that the higher ranks' jobs read,
 * so it waits for their launch. */
static tutti_status add_prefixes(const collective *c)
{
    for (int rank = c->ranks - 1; rank >= 0; rank--) {
        int inputs = tt_kind_reduced_ranks(c->signature->kind, rank, c->ranks);
        if (inputs == 0)
            break;
        TT_TRY(flush_if_needed(c->group, rank < c->ranks - 1 && c->tasks[rank]->call->in_place));
        tt_gpu_job job;
        TT_TRY(begin_job(c, inputs, &job));
        TT_TRY(add_block(c, rank, job));
    }
    return TUTTI_OK;
}

static tutti_status add_blocks(const collective *c)
{
    tt_gpu_job job;
    TT_TRY(begin_job(c, c->ranks, &job));
    int blocks = tt_kind_has_parts(c->signature->kind) ? c->ranks : 1;
    for (int block = 0; block < blocks; block++)
        TT_TRY(add_block(c, block, job));
    return TUTTI_OK;
}

/* ---- Sums over terms ---- */

static tutti_status list_addends(const collective *c, tt_gpu_tree *tree)
{
    tt_gpu_work_buffer *work = &leader_of(c->group)->work;
    bool is_exact = tt_op_is_exact(c->signature->type, c->signature->op);
    *tree = (tt_gpu_tree){.addends = (uint32_t)work->used};
    for (int rank = 0; rank < c->ranks; rank++) {
        const tt_call *call = c->tasks[rank]->call;
        for (tt_gpu_input in = {0}; tt_gpu_next_input(call, c->ranks, &in); tree->count++) {
            unsigned merges =
                is_exact ? tree->count > 0 : tt_leaves_merges(in.terms, 0, call->terms->total);
            uint32_t at;
            tt_gpu_addend addend = {in.range.start, (uint16_t)rank, (uint8_t)merges, in.is_wide};
            TT_TRY(tt_gpu_work_add(work, &addend, sizeof addend, &at));
        }
    }
    return TUTTI_OK;
}

static const tt_gpu_addend *addends_of(const collective *c, tt_gpu_tree tree)
{
    return TT_GPU_AT(const tt_gpu_addend, leader_of(c->group)->work.memory.data, tree.addends);
}

/* See tt_gpu_tree. */
static bool is_canonical(const collective *c, tt_gpu_tree tree)
{
    const tt_call *call = c->tasks[0]->call;
    if (c->signature->op == TT_OP_PREMUL_SUM)
        return false;
    for (uint32_t i = 0; i < tree.count; i++) {
        tt_gpu_addend addend = addends_of(c, tree)[i];
        if ((addend.is_wide && tt_call_accumulator_size(call) > call->unit) ||
            (!tt_op_is_exact(c->signature->type, c->signature->op) &&
             addend.merges != tt_leaves_merges((tt_leaves){i, i + 1}, 0, tree.count)))
            return false;
    }
    return true;
}

static tutti_status add_tree(const collective *c, int block, tt_gpu_job job, tt_gpu_tree tree)
{
    tt_gpu *gpu = leader_of(c->group);
    const tt_gpu_addend *addends = addends_of(c, tree);
    char *operands[TT_GPU_BULK_WIDE + TT_GPU_MAX_RANKS];
    bool is_plain = tree.is_canonical && tree.count <= TT_GPU_BULK_WIDE;
    job.count = c->tasks[0]->call->count;
    tree.first = (uint64_t)block * job.count;
    uintptr_t low_bits = tree.first * c->tasks[0]->call->unit;
    for (; is_plain && job.sources < tree.count; job.sources++)
        operands[job.sources] = (char *)addends[job.sources].address + low_bits;
    for (uint32_t i = 0; i < tree.count; i++)
        low_bits |= (uintptr_t)addends[i].address;
    rank_range receivers = receivers_of(c, block);
    for (int rank = receivers.first; rank < receivers.end; rank++) {
        operands[job.sources + job.destinations++] = c->tasks[rank]->call->out;
        low_bits |= (uintptr_t)c->tasks[rank]->call->out;
    }
    if (job.action == TT_GPU_COPY)
        job.count *= c->tasks[0]->call->unit;
    if (is_plain)
        return add_job(c->group, job, operands);

    job.action = TT_GPU_TREE;
    tree.is_aligned = low_bits % TT_GPU_PACK_BYTES == 0;
    uint32_t at;
    TT_TRY(tt_gpu_work_add(&gpu->work, &tree, sizeof tree, &job.operands));
    TT_TRY(tt_gpu_work_add(&gpu->work, operands, job.destinations * sizeof *operands, &at));
    return tt_gpu_work_add(&gpu->items, &job, sizeof job, &at);
}

static tutti_status add_terms(const collective *c)
{
    tt_gpu_job job;
    tt_gpu_tree tree;
    TT_TRY(begin_job(c, (int)c->tasks[0]->call->terms->total, &job));
    TT_TRY(list_addends(c, &tree));
    tree.is_canonical = is_canonical(c, tree);
    int blocks = tt_kind_has_parts(c->signature->kind) ? c->ranks : 1;
    for (int block = 0; block < blocks; block++)
        TT_TRY(add_tree(c, block, job, tree));
    return TUTTI_OK;
}

tutti_status tt_gpu_direct_add_collective(const tt_gpu_launch_group *group,
                                          const tt_gpu_task *const *tasks)
{
    collective c = {group, tasks, &tasks[0]->call->signature, leader_of(group)->team->size};
    bool depends = false;
    for (int rank = 0; rank < c.ranks; rank++)
        depends |= tasks[rank]->depends;
    TT_TRY(flush_if_needed(group, depends));
    if (tt_kind_has_terms(c.signature->kind))
        return add_terms(&c);
    if (tt_kind_is_prefix(c.signature->kind))
        return add_prefixes(&c);
    if (c.signature->kind != TT_ALLTOALL && c.signature->kind != TT_ALLTOALLV)
        return add_blocks(&c);
    for (int a = 0; a < c.ranks; a++) {
        TT_TRY(flush_if_needed(group, false));
        for (int b = a; b < c.ranks; b++)
            TT_TRY(add_pair(&c, a, b));
    }
    return TUTTI_OK;
}
