/* Every operation, type and operator, bit for bit against the reference, however ranks are placed.
 */
#include "gpu/job.h"

#define GROUP_CASES 12

/* Each rank has 32 blocks, and ThreadSanitizer's time grows with the square of all their warps. */
#ifdef __SANITIZE_THREAD__
#define PASSING_RANKS 2
#else
#define PASSING_RANKS 4
#endif

static void run(gpu_rank *self, case_spec spec)
{
    spec.seed = spec.count + spec.kind * 1000 + spec.type * 100 + spec.op;
    gpu_run_case(self, spec);
}

static void every_type_and_operator(gpu_rank *self)
{
    for (tutti_dtype type = 0; tutti_dtype_name(type); type++) {
        case_spec spec = {CASE_ALLREDUCE, type, .count = 2503};
        for (spec.op = 0; spec.op < OP_COUNT && type_takes_op(type, spec.op); spec.op++) {
            spec.misaligned = (type + spec.op) % 3 == 0;
            run(self, spec);
        }
        spec.premul = type % 2 ? PREMUL_HOST_SCALAR : PREMUL_GPU_SCALAR;
        run(self, spec);
    }
}

/* The loops that run at full speed differ by type, number of ranks and alignment. */
static void fast_sums(gpu_rank *self)
{
    const tutti_dtype types[] = {TUTTI_F32, TUTTI_BF16, TUTTI_F16};
    for (size_t i = 0; i < 4 * COUNT_OF(types); i++)
        run(self, (case_spec){CASE_ALLREDUCE, types[i / 4], i % 2 ? TUTTI_AVG : TUTTI_SUM,
                              gpu_scale(1000003, 10007), .misaligned = i & 2});
}

/* The other operators that have loops of their own, in calls too long for the flagged protocol. */
static void fast_operators(gpu_rank *self)
{
    const case_spec specs[] = {
        {.type = TUTTI_I32},
        {.type = TUTTI_U64},
        {.type = TUTTI_I8},
        {.type = TUTTI_F64},
        {.type = TUTTI_I64, .op = TUTTI_MIN},
        {.type = TUTTI_U8, .op = TUTTI_MAX},
        {.type = TUTTI_F32, .op = TUTTI_MAX},
        {.type = TUTTI_BF16, .op = TUTTI_MIN},
        {.type = TUTTI_F16, .op = TUTTI_AVG},
        {.type = TUTTI_BF16, .premul = PREMUL_GPU_SCALAR},
        {.type = TUTTI_F32, .premul = PREMUL_HOST_SCALAR},
    };
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        case_spec spec = specs[i];
        spec.count = gpu_scale(8 * MIB, 3 * MIB + 64 * KIB) / tutti_dtype_size(spec.type) + i % 2;
        spec.in_place = i % 3 == 0;
        run(self, spec);
    }
}

/* Pre-multiplied inputs and partial sums travel as f32, beside operands of the call's type. */
static void mixed_sums(gpu_rank *self)
{
    const tutti_dtype types[] = {TUTTI_F32, TUTTI_BF16, TUTTI_F16};
    for (size_t i = 0; i < 3 * COUNT_OF(types); i++) {
        tutti_dtype type = types[i / 3];
        size_t bytes = gpu_scale(8 * MIB, 512 * KIB);
        run(self, (case_spec){CASE_ALLREDUCE, type, i % 3 == 2 ? TUTTI_AVG : TUTTI_SUM,
                              bytes / tutti_dtype_size(type) + 8 * i, .in_place = i % 2,
                              .premul = i % 3 == 0 ? PREMUL_GPU_SCALAR : PREMUL_NONE});
    }
}

/* Sends to other processes run in their stream's order, so ranks that share one could block each
 * other's. */
static case_kind kinds_below(const gpu_rank *self, case_kind limit)
{
    bool blocking = self->place->streams == SHARED_STREAM && self->place->processes > 1;
    return blocking ? CASE_SHIFT : limit;
}

static void every_kind(gpu_rank *self)
{
    const size_t counts[] = {1, 1031, gpu_scale(4 * MIB, 192 * KIB) / (size_t)self->size + 1};
    for (case_kind kind = 0; kind < kinds_below(self, CASE_KIND_COUNT); kind++)
        for (size_t i = 0; i < 2 * COUNT_OF(counts); i++)
            run(self, (case_spec){kind, TUTTI_F32, TUTTI_SUM, counts[i / 2],
                                  .root = (int)(i + 1) % self->size, .in_place = i % 2,
                                  .gaps = i % 3 == 0});
}

static void drawn_cases(gpu_rank *self)
{
    uint64_t random = (uint64_t)self->size;
    for (size_t i = 0; i < gpu_scale(40, 16); i++) {
        case_spec spec = case_draw(&random, kinds_below(self, CASE_KIND_COUNT), self->size,
                                   gpu_scale(MIB, 64 * KIB));
        gpu_run_case(self, spec);
    }
}

/* Odd ranks make the same calls one by one. */
static void drawn_groups(gpu_rank *self)
{
    uint64_t random = 100 + (uint64_t)self->size;
    for (int round = 0; round < 4; round++) {
        op_case *cases[GROUP_CASES];
        bool grouped = round % 2 == 0 || self->rank % 2 == 0;
        for (int i = 0; i < GROUP_CASES; i++) {
            case_spec spec =
                case_draw(&random, kinds_below(self, CASE_ALLGATHER_ALLOC), self->size, 32 * KIB);
            cases[i] = gpu_prepare(self, spec);
        }
        CHECK_OK(grouped ? tutti_group_begin() : TUTTI_OK);
        for (int i = 0; i < GROUP_CASES; i++)
            CHECK_OK(case_issue(cases[i]));
        CHECK_OK(grouped ? tutti_group_end() : TUTTI_OK);
        for (int i = 0; i < GROUP_CASES; i++)
            case_finish(cases[i]);
    }
}

static void operations(gpu_rank *self)
{
    every_kind(self);
    drawn_cases(self);
    drawn_groups(self);
}

static void everything(gpu_rank *self)
{
    every_type_and_operator(self);
    fast_sums(self);
    operations(self);
}

/* Several passes over every channel of the long FIFOs. */
static void long_calls(gpu_rank *self)
{
    size_t count = gpu_scale(50, 7) * MIB / 2 + 3;
    run(self, (case_spec){CASE_ALLREDUCE, TUTTI_F32, TUTTI_SUM, count, .in_place = true});
    run(self, (case_spec){CASE_ALLREDUCE, TUTTI_BF16, TUTTI_AVG, count});
    run(self, (case_spec){CASE_SHIFT, TUTTI_F32, .count = count, .root = 1});
    run(self, (case_spec){CASE_ALLTOALLV, TUTTI_F32, .count = count / (size_t)self->size});
}

/* Direct calls that are long enough for the bulk kernels, alone and beside a short one. */
static void bulk_calls(gpu_rank *self)
{
    size_t bytes = gpu_scale(18 * MIB, 1040 * KIB) / (size_t)self->size;
    const tutti_dtype types[] = {TUTTI_F32, TUTTI_BF16, TUTTI_F16};
    for (size_t i = 0; i < 2 * COUNT_OF(types); i++)
        run(self, (case_spec){CASE_ALLREDUCE, types[i / 2], i % 2 ? TUTTI_AVG : TUTTI_SUM,
                              bytes / tutti_dtype_size(types[i / 2]) + i, .in_place = i % 3 == 0});
    run(self, (case_spec){CASE_SCAN, TUTTI_F32, TUTTI_AVG, bytes / 2, .in_place = self->rank != 1});
    const case_spec specs[] = {{CASE_ALLREDUCE, TUTTI_F32, .count = 77},
                               {CASE_BROADCAST, TUTTI_U8, .count = 2 * bytes + 5, .root = 1},
                               {CASE_REDUCE, TUTTI_F32, .count = bytes / 2}};
    op_case *cases[COUNT_OF(specs)];
    CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        cases[i] = case_start(self->comm, &specs[i], &self->memory);
    CHECK_OK(tutti_group_end());
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        case_finish(cases[i]);
}

/* Lone calls, on the low-latency path until a rank is late. */
static void short_calls(gpu_rank *self)
{
    const size_t counts[] = {2, 3, 1023, 1024, gpu_scale(40001, 2049)};
    const tutti_dtype types[] = {TUTTI_U8, TUTTI_F32, TUTTI_BF16, TUTTI_F16};
    for (size_t i = 0; i < CASE_SHIFT * COUNT_OF(counts) * 2; i++) {
        size_t variant = i / CASE_SHIFT;
        op_case *test = gpu_prepare(
            self, (case_spec){(case_kind)(i % CASE_SHIFT), types[variant % 2 ? 1 + i % 3 : 0],
                              i % 5 ? TUTTI_SUM : TUTTI_AVG, counts[variant / 2],
                              .root = (int)variant % self->size, .in_place = i % 7 < 3,
                              .misaligned = i % 11 == 0, .seed = i});
        gpu_barrier(self);
        if (i % 5 == 1 && (size_t)self->rank == variant % (size_t)self->size)
            sleep_microseconds((long)gpu_scale(1000, 5000));
        CHECK_OK(case_issue(test));
        case_finish(test);
    }
}

/* The longest calls of the low-latency path, in which a block runs several rounds. */
static void several_passes(gpu_rank *self)
{
    const case_kind kinds[] = {CASE_ALLREDUCE, CASE_ALLGATHER, CASE_REDUCE_SCATTER, CASE_SHIFT};
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
        op_case *test =
            gpu_prepare(self, (case_spec){kinds[i / 2], TUTTI_F32, TUTTI_SUM,
                                          (i < 2 ? 600 : 200) * KIB / sizeof(float) + 2 * (i % 2),
                                          .root = 1, .in_place = i % 2, .seed = i});
        gpu_barrier(self);
        CHECK_OK(case_issue(test));
        case_finish(test);
    }
}

/* The simulator's flags wrap around after 256 messages. A message of the full length then meets the
 * flags of one that was sent a whole cycle ago. */
static void flags_wrap_around(gpu_rank *self)
{
    enum { CYCLE = 256 };
    for (size_t i = 0; i <= 2 * CYCLE; i++)
        gpu_run_case(self, (case_spec){CASE_SHIFT, TUTTI_I32, .count = i % CYCLE < 2 ? 400 : 1,
                                       .root = 1, .seed = i});
}

static void what_the_algorithm_serves(gpu_rank *self)
{
    int served = 0;
    for (int i = 0; i < 4 * CASE_SHIFT; i++) {
        case_spec spec = {(case_kind)(i / 4),
                          i % 2 ? TUTTI_BF16 : TUTTI_I32,
                          i % 2 && i % 3 ? TUTTI_SUM : TUTTI_MAX,
                          i & 2 ? gpu_scale(600001, 20011) : 77,
                          .root = i % self->size,
                          .premul = i % 8 == 1,
                          .in_place = i % 3 == 0,
                          .seed = (uint64_t)i};
        op_case *test = case_prepare(self->comm, &spec, &self->memory);
        tutti_status status = case_issue(test);
        if (status != TUTTI_ERR_UNSUPPORTED) {
            CHECK_OK(status);
            case_verify(test);
            served += spec.kind != CASE_BARRIER;
        }
        case_free(test);
    }
    CHECK(served > 0);
}

/* Partial sums are 2 or 4 times as wide as the inputs, in messages and in scratch memory. */
static void integer_averages(gpu_rank *self)
{
    const char *algorithm = self->place->algorithm;
    case_kind end = !algorithm                       ? CASE_ALLGATHER
                    : strcmp(algorithm, "ring") == 0 ? CASE_SCAN
                                                     : CASE_REDUCE;
    for (tutti_dtype type = 0; !type_is_float(type); type++)
        for (case_kind kind = 0; kind < end; kind++)
            run(self,
                (case_spec){kind, type, TUTTI_AVG, (type + kind) % 3 ? 77 : gpu_scale(600001, 5003),
                            .root = 1, .in_place = (type + kind) % 2, .misaligned = type % 3 == 1});
}

/* Each rank's average has another divisor, and a prefix of one input is a copy unless it is
 * pre-multiplied. Some ranks work in place and others do not. */
static void prefixes(gpu_rank *self)
{
    const case_spec specs[] = {
        {.type = TUTTI_F32},
        {.type = TUTTI_F32, .op = TUTTI_AVG},
        {.type = TUTTI_BF16, .op = TUTTI_AVG},
        {.type = TUTTI_F16, .op = TUTTI_MAX},
        {.type = TUTTI_F8E5M2},
        {.type = TUTTI_F64, .op = TUTTI_PROD},
        {.type = TUTTI_I64, .op = TUTTI_AVG},
        {.type = TUTTI_I8, .op = TUTTI_WRAPPING_AVG},
        {.type = TUTTI_BF16, .premul = PREMUL_GPU_SCALAR},
        {.type = TUTTI_F32, .premul = PREMUL_HOST_SCALAR},
    };
    for (size_t i = 0; i < 4 * COUNT_OF(specs); i++) {
        case_spec spec = specs[i / 4];
        spec.kind = i % 2 ? CASE_EXSCAN : CASE_SCAN;
        spec.count = i & 2 ? gpu_scale(4 * MIB, 160 * KIB) / tutti_dtype_size(spec.type) : 259;
        spec.in_place = (i + (size_t)self->rank) % 3 != 0;
        run(self, spec);
    }
}

static void run_all_placements(void)
{
    const placement thorough[] = {
        {"one rank", 1, 1},
        {"2 threads", 1, 2},
        {"3 threads on one stream", 1, 3, SHARED_STREAM},
        {"7 threads on stream 0", 1, 7, LEGACY_STREAM},
        {"4 threads, staged", 1, 4, .path = "staged", .max_blocks = 1},
        {"2 processes", 2, 1},
        {"proxy: a host rank between two GPU ranks", 3, 1, .machines = "aab", .host_ranks = 2},
    };
    GPU_RUN_EACH(thorough, everything);

    const placement others[] = {
        {"11 threads on their default streams", 1, 11, PER_THREAD_STREAMS, .late_device = true},
        {"3 processes", 3, 1, .max_blocks = 3, .late_device = true},
        {"2 processes of 2 threads", 2, 2},
        {"2 processes of 2 threads on one stream", 2, 2, SHARED_STREAM},
        {"2 processes, staged", 2, 1, .path = "staged"},
        {"3 threads through host memory", 1, 3, .path = "host"},
        {"2 processes through host memory", 2, 1, .path = "host"},
        {"threads on 3 GPUs", 1, 4, .gpus = "0121"},
        {"processes on 3 GPUs", 4, 1, .gpus = "0120"},
        {"processes on 8 GPUs with NVLink", 8, 1, .gpus = "01234567", .topology = "nvlink"},
        {"threads on 8 GPUs with PCIe", 1, 8, .gpus = "01234567", .topology = "pcie",
         .memory = POOLED},
        {"proxy: 2 processes over TCP", 2, 1, .transport = "tcp", .max_blocks = 1},
        {"proxy: GPU and host ranks on 3 machines", 5, 1, .machines = "abaca", .host_ranks = 6},
        {"proxy: 2 machines of 2 threads", 2, 2, .machines = "ab"},
        {"proxy: 4 threads", 1, 4, PER_THREAD_STREAMS, "proxy", .late_device = true},
    };
    GPU_RUN_EACH(others, operations);
}

static void run_averages_and_prefixes(void)
{
    const placement averaging[] = {
        {"averages, 3 threads", 1, 3},
        {"averages, 3 threads, staged", 1, 3, .path = "staged"},
        {"averages by halving", 1, 5, .path = "staged", .algorithm = "halving-doubling"},
        {"averages on a ring", 1, 5, .path = "staged", .algorithm = "ring"},
        {"averages on a double tree", 1, 5, .path = "staged", .algorithm = "double-tree"},
        {"averages on a binomial tree", 1, 5, .path = "staged", .algorithm = "binomial"},
        {"proxy: averages on a ring of 2 machines", 4, 1, .algorithm = "ring", .machines = "aabb",
         .host_ranks = 2},
    };
    GPU_RUN_EACH(averaging, integer_averages);

    const placement scanning[] = {
        {"prefixes, 5 threads", 1, 5},
        {"prefixes in one shot", 1, 4, .path = "staged", .algorithm = "one-shot"},
        {"prefixes by doubling", 1, 6, .path = "staged", .algorithm = "halving-doubling"},
        {"proxy: prefixes by doubling, with host ranks", 5, 1, .algorithm = "halving-doubling",
         .machines = "abaca", .host_ranks = 9},
    };
    GPU_RUN_EACH(scanning, prefixes);
}

int main(void)
{
    run_all_placements();

    const placement long_ones[] = {
        {"long calls, 3 threads", 1, 3},
        {"long calls, 2 processes", 2, 1},
        {"long calls, 3 processes", 3, 1},
        {"long calls, 3 threads, staged from a pool", 1, 3, .path = "staged", .memory = POOLED},
        {"proxy: long calls over TCP, from a pool", 2, 1, .transport = "tcp", .memory = POOLED},
        {"proxy: long calls on 2 machines", 3, 1, .machines = "aba", .host_ranks = 4},
    };
    GPU_RUN_EACH(long_ones, long_calls);

    const placement operating[] = {
        {"operators, 3 threads, staged", 1, 3, .path = "staged"},
        {"operators, 4 threads", 1, 4},
        {"operators, 3 processes", 3, 1},
    };
    GPU_RUN_EACH(operating, fast_operators);

    const placement mixing[] = {
        {"mixed sums, 2 threads", 1, 2, .path = "staged", .memory = POOLED},
        {"mixed sums, 5 threads", 1, 5, .path = "staged"},
        {"mixed sums by halving", 1, 4, .path = "staged", .algorithm = "halving-doubling"},
    };
    GPU_RUN_EACH(mixing, mixed_sums);

    const placement bulky[] = {
        {"bulk, 2 threads", 1, 2},
        {"bulk, 3 threads", 1, 3},
        {"bulk, 8 threads", 1, 8},
    };
    GPU_RUN_EACH(bulky, bulk_calls);

    const placement short_ones[] = {
        {"short calls, 2 threads", 1, 2, .path = "staged"},
        {"short calls, 8 threads", 1, 8, .path = "staged"},
        {"short calls, 5 threads through host memory", 1, 5, .path = "host"},
        {"short calls, threads on 2 GPUs", 1, 2, .gpus = "01"},
        {"proxy: short calls over TCP", 2, 1, .transport = "tcp"},
    };
    GPU_RUN_EACH(short_ones, short_calls);

    gpu_run(
        &(placement){"several passes, threads", 1, PASSING_RANKS, .path = "staged", .sms = "128"},
        several_passes);
    gpu_run(&(placement){"wrapping flags, 2 threads", 1, 2, .path = "staged"}, flags_wrap_around);

    const char *algorithms[] = {"two-shot",    "halving-doubling", "ring",
                                "double-tree", "binomial",         "bruck"};
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        gpu_run(&(placement){algorithms[i], 1, 5, .path = "staged", .algorithm = algorithms[i]},
                what_the_algorithm_serves);

    const char *across[] = {"node-one-shot", "node-two-shot", "node-tree", "halving-doubling"};
    for (size_t i = 0; i < COUNT_OF(across); i++)
        gpu_run(&(placement){across[i], 3, 2, .algorithm = across[i], .machines = "aba",
                             .gpus = gpu_is_simulated() ? "010101" : NULL},
                what_the_algorithm_serves);

    run_averages_and_prefixes();
    return 0;
}
