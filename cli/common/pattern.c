#include "common/pattern.h"

#include <math.h>
#include <string.h>

/* Each rank's input is the same sequence at another offset. */
#define RANK_STRIDE 7

bool is_integer_type(tutti_dtype type)
{
    return type <= TUTTI_U64;
}

static size_t start_of(int rank, size_t position)
{
    return (position + (rank == PATTERN_REDUCED ? 0 : (size_t)rank * RANK_STRIDE)) % PATTERN_PERIOD;
}

static uint64_t scramble(size_t index)
{
    uint64_t bits = (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 31) * UINT64_C(0xd6e8feb86659fd93);
    return bits ^ bits >> 29;
}

/* ---- Integers: any bits will do, since their arithmetic is exact ---- */

static bool is_signed(tutti_dtype type)
{
    return type == TUTTI_I8 || type == TUTTI_I16 || type == TUTTI_I32 || type == TUTTI_I64;
}

/* Wraps to the type's width, then extends to 64 bits. */
static uint64_t wrap(uint64_t bits, tutti_dtype type)
{
    size_t spare = 64 - 8 * tutti_dtype_size(type);
    return is_signed(type) ? (uint64_t)((int64_t)(bits << spare) >> spare) : bits << spare >> spare;
}

static uint64_t combine_integers(uint64_t a, uint64_t b, tutti_dtype type, tutti_op op)
{
    bool less = is_signed(type) ? (int64_t)a < (int64_t)b : a < b;
    switch (op) {
    case TUTTI_PROD:
        return a * b;
    case TUTTI_MIN:
        return less ? a : b;
    case TUTTI_MAX:
        return less ? b : a;
    case TUTTI_BAND:
        return a & b;
    case TUTTI_BOR:
        return a | b;
    case TUTTI_BXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

static uint64_t integer_input(size_t index, tutti_dtype type, tutti_op op)
{
    /* Even factors would soon make every product zero. */
    return wrap(scramble(index) | (op == TUTTI_PROD), type);
}

static uint64_t average_integers(size_t index, tutti_dtype type, int ranks)
{
    __int128 sum = 0;
    for (int rank = 0; rank < ranks; rank++) {
        uint64_t input = integer_input(start_of(rank, index), type, TUTTI_AVG);
        sum += is_signed(type) ? (__int128)(int64_t)input : (__int128)input;
    }
    return (uint64_t)(sum / ranks);
}

static uint64_t reduce_integers(size_t index, tutti_dtype type, tutti_op op, int ranks)
{
    if (op == TUTTI_AVG)
        return average_integers(index, type, ranks);
    uint64_t result = integer_input(index, type, op);
    for (int rank = 1; rank < ranks; rank++)
        result = combine_integers(result, integer_input(start_of(rank, index), type, op), type, op);
    if (op != TUTTI_WRAPPING_AVG)
        return result;
    result = wrap(result, type);
    return is_signed(type) ? (uint64_t)((int64_t)result / ranks) : result / (uint64_t)ranks;
}

/* ---- Floats: small whole numbers, so that only the last rounding is inexact ---- */

static uint64_t encode_float(double value, tutti_dtype type)
{
    static const struct {
        int exponent_bits, fraction_bits;
        double largest;
    } formats[] = {[TUTTI_F16] = {5, 10, INFINITY}, [TUTTI_BF16] = {8, 7, INFINITY},
                   [TUTTI_F32] = {8, 23, INFINITY}, [TUTTI_F64] = {11, 52, INFINITY},
                   [TUTTI_F8E4M3] = {4, 3, 448},    [TUTTI_F8E5M2] = {5, 2, 57344}};
    int exponent_bits = formats[type].exponent_bits;
    int fraction_bits = formats[type].fraction_bits;
    double magnitude = fmin(fabs(value), formats[type].largest);
    int lowest = 2 - (1 << exponent_bits) / 2;
    int exponent = magnitude < ldexp(1, lowest) ? lowest : ilogb(magnitude);
    /* The implicit leading one, and any carry from rounding, are added to the exponent field. */
    uint64_t significand = (uint64_t)nearbyint(ldexp(magnitude, fraction_bits - exponent));
    return ((uint64_t)(value < 0) << (exponent_bits + fraction_bits)) +
           ((uint64_t)(exponent - lowest) << fraction_bits) + significand;
}

static double float_input(size_t index, tutti_op op)
{
    /* Mostly 1 and -1, with so few twos that a product over all ranks fits in every type. */
    if (op == TUTTI_PROD)
        return index % 256 == 0 ? 2 : (double)(scramble(index) & 2) - 1;
    return (double)(scramble(index) % 17) - 8;
}

static double combine_floats(double a, double b, tutti_op op)
{
    switch (op) {
    case TUTTI_PROD:
        return a * b;
    case TUTTI_MIN:
        return fmin(a, b);
    case TUTTI_MAX:
        return fmax(a, b);
    default:
        return a + b;
    }
}

static uint64_t reduce_floats(size_t index, tutti_dtype type, tutti_op op, int ranks)
{
    double result = float_input(index, op);
    for (int rank = 1; rank < ranks; rank++)
        result = combine_floats(result, float_input(start_of(rank, index), op), op);
    if (op == TUTTI_AVG)
        result = type == TUTTI_F64 ? result / ranks : (float)result / (float)ranks;
    return encode_float(result, type);
}

/* ---- Buffers ---- */

void pattern_init(pattern *data, tutti_dtype type, tutti_op op, int ranks)
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is a word's first bytes");
    bool integer = is_integer_type(type);
    size_t width = data->width = tutti_dtype_size(type);
    for (size_t i = 0; i < PATTERN_PERIOD; i++) {
        uint64_t input =
            integer ? integer_input(i, type, op) : encode_float(float_input(i, op), type);
        uint64_t reduced = (integer ? reduce_integers : reduce_floats)(i, type, op, ranks);
        memcpy(data->inputs + i * width, &input, width);
        memcpy(data->reduced + i * width, &reduced, width);
    }
    memcpy(data->inputs + PATTERN_PERIOD * width, data->inputs, PATTERN_PERIOD * width);
    memcpy(data->reduced + PATTERN_PERIOD * width, data->reduced, PATTERN_PERIOD * width);
}

static const unsigned char *period_at(const pattern *data, int rank, size_t position)
{
    const unsigned char *table = rank == PATTERN_REDUCED ? data->reduced : data->inputs;
    return table + start_of(rank, position) * data->width;
}

static size_t bytes_of_period(const pattern *data, size_t remaining)
{
    return (remaining < PATTERN_PERIOD ? remaining : PATTERN_PERIOD) * data->width;
}

void pattern_write(const pattern *data, int rank, size_t position, void *buffer, size_t count)
{
    const unsigned char *period = period_at(data, rank, position);
    for (size_t done = 0; done < count; done += PATTERN_PERIOD)
        memcpy((char *)buffer + done * data->width, period, bytes_of_period(data, count - done));
}

size_t pattern_match(const pattern *data, int rank, size_t position, const void *buffer,
                     size_t count)
{
    const unsigned char *period = period_at(data, rank, position);
    for (size_t done = 0; done < count; done += PATTERN_PERIOD) {
        const unsigned char *piece = (const unsigned char *)buffer + done * data->width;
        if (memcmp(piece, period, bytes_of_period(data, count - done)) == 0)
            continue;
        size_t byte = 0;
        while (piece[byte] == period[byte])
            byte++;
        return done + byte / data->width;
    }
    return count;
}
