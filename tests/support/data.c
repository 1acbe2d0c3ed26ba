#include "support/data.h"

typedef enum {
    THEME_ANY_BITS,
    THEME_SPECIAL,
    THEME_ZEROS,
    THEME_TINY,
    THEME_HUGE,
    THEME_TIES,
    THEME_CANCELLING,
    THEME_NEAR_ONE,
    THEME_SPREAD,
    THEME_COUNT
} theme;

/* A counter, scrambled by rounds of multiplying and folding the high half down. */
uint64_t random_next(uint64_t *state)
{
    uint64_t bits = ++*state;
    for (int round = 0; round < 3; round++) {
        bits *= 0x9e3779b97f4a7c15ULL;
        bits ^= bits >> 32;
    }
    return bits;
}

size_t random_below(uint64_t *state, size_t limit)
{
    return random_next(state) % limit;
}

bool random_one_in(uint64_t *state, size_t odds)
{
    return random_below(state, odds) == 0;
}

uint64_t random_fork(uint64_t seed, uint64_t key)
{
    uint64_t state = random_next(&seed) + key;
    return random_next(&state);
}

static uint64_t integer_of(theme chosen, uint64_t top_bit, uint64_t *random)
{
    uint64_t extremes[] = {0, 1, top_bit - 1, top_bit, top_bit + 1, UINT64_MAX};
    uint64_t one_bit = 1ULL << random_below(random, 64);
    switch (chosen) {
    case THEME_SPECIAL:
        return RANDOM_PICK(random, extremes);
    case THEME_ZEROS: /* an OR of many stays interesting */
        return one_bit;
    case THEME_HUGE: /* and so does an AND */
        return ~one_bit;
    case THEME_TINY:
        return random_below(random, 15) - 7;
    case THEME_NEAR_ONE: /* a product of odd numbers never wraps to zero */
        return random_next(random) | 1;
    default:
        return random_next(random);
    }
}

static uint64_t magnitude_of(theme chosen, const type_facts *facts, uint64_t *random)
{
    uint64_t binade = 1ULL << facts->fraction_bits;
    uint64_t bias = (1ULL << (facts->exponent_bits - 1)) - 1;
    uint64_t one = bias * binade;
    uint64_t reach = bias - 1 < 30 ? bias - 1 : 30;
    uint64_t specials[] = {0,
                           1,
                           binade - 1,
                           binade,
                           one,
                           facts->largest,
                           facts->largest + 1,
                           facts->nan,
                           facts->nan | 1};
    switch (chosen) {
    case THEME_SPECIAL:
        return RANDOM_PICK(random, specials);
    case THEME_ZEROS:
        return 0;
    case THEME_TINY:
        return random_below(random, 2 * binade);
    case THEME_HUGE:
        return facts->largest - random_below(random, 2 * binade);
    case THEME_TIES: /* about one, or half of its last place */
        return random_one_in(random, 2) ? one + random_below(random, 4)
                                        : one - (uint64_t)(facts->fraction_bits + 1) * binade;
    case THEME_CANCELLING: /* large values that absorb small ones, unless they cancel first */
        return random_one_in(random, 2) ? one + reach * binade
                                        : one - reach * binade + random_below(random, 4 * binade);
    case THEME_NEAR_ONE:
        return one - binade + random_below(random, 2 * binade);
    case THEME_SPREAD:
        return one - reach * binade + random_below(random, reach * binade);
    default:
        return random_next(random);
    }
}

uint64_t data_element(data_kind kind, tutti_dtype type, uint64_t seed, int rank, size_t index)
{
    const type_facts *facts = facts_of(type);
    uint64_t shared = random_fork(seed, index);
    uint64_t random = random_fork(shared, (uint64_t)rank);
    theme chosen = (theme)(shared % THEME_COUNT);
    uint64_t top_bit = 1ULL << (8 * facts->size - 1);
    if (!type_is_float(type))
        return integer_of(chosen, top_bit, &random) & (2 * top_bit - 1);
    if (kind == DATA_EXACT)
        return reference_encode(type, (double)random_below(&random, 17) - 8);
    uint64_t sign = random_next(&random) & top_bit;
    return sign | (magnitude_of(chosen, facts, &random) & (top_bit - 1));
}
