/* tutti_describe: a call's type name and shape, which the ranks compare with its signature. */
#include "api/call.h"
#include "control/description.h"

#define MAX_DIMENSIONS 1024
#define SHAPE_SHIFT 12
#define SHOWN_TYPE_BYTES 32
/* Chosen so that the names of Tutti's types and the Python package's all get different digests. */
#define TYPE_MULTIPLIER 149

static uint32_t digest_of_type(const char *type)
{
    uint64_t digest = 0;
    for (const char *letter = type; *letter; letter++)
        digest = digest * TYPE_MULTIPLIER + (unsigned char)*letter;
    return 1 + (uint32_t)(tt_mix(digest) % TT_DESCRIBED_TYPE);
}

static uint32_t digest_of_shape(const size_t *shape, int dimensions)
{
    uint64_t digest = (uint64_t)dimensions;
    for (int i = 0; i < dimensions; i++)
        digest = tt_mix(digest) + shape[i];
    return (1 + (uint32_t)(tt_mix(digest) % (TT_DESCRIBED_SHAPE >> SHAPE_SHIFT))) << SHAPE_SHIFT;
}

static uint32_t digest_of(const char *type, const size_t *shape, int dimensions)
{
    return (type ? digest_of_type(type) : 0) |
           (dimensions >= 2 ? digest_of_shape(shape, dimensions) : 0);
}

static tt_description description_of(uint32_t digest, const char *type, const size_t *shape,
                                     int dimensions)
{
    tt_description description = {digest};
    const char *name = type ? type : "data";
    tt_text text = tt_text_start(description.text, sizeof description.text);
    text.length = strnlen(name, SHOWN_TYPE_BYTES);
    memcpy(description.text, name, text.length);
    if (digest & TT_DESCRIBED_SHAPE) {
        for (int i = 0; i < dimensions; i++)
            tt_text_add(&text, "%s%zu", i == 0 ? " of shape (" : ", ", shape[i]);
        tt_text_add(&text, ")");
    }
    return description;
}

static tutti_status check_shape(const char *function, const size_t *shape, int dimensions)
{
    if (dimensions > 0 && !shape)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: shape is NULL", function);
    if (dimensions < 0 || dimensions > MAX_DIMENSIONS)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: dimensions is %d, but must be 0 to %d", function,
                       dimensions, MAX_DIMENSIONS);
    return TUTTI_OK;
}

tutti_status tutti_describe(tutti_comm *comm, const char *type, const size_t *shape, int dimensions)
{
    TT_REQUIRE(comm);
    TT_TRY(check_shape(__func__, shape, dimensions));
    TT_TRY(tt_group_check_comm(comm));
    if (comm->described == TT_MAX_GROUP_CALLS)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "tutti_describe: a list has at most %zu tensors",
                       TT_MAX_GROUP_CALLS);
    uint32_t digest = digest_of(type, shape, dimensions);
    if (tt_buffer_reserve(&comm->descriptions, (comm->described + 1) * sizeof digest,
                          "a description") != TUTTI_OK)
        return tt_team_raise_own(&comm->team, TUTTI_ERR_SYSTEM);
    ((uint32_t *)comm->descriptions.data)[comm->described++] = digest;
    if (TT_UNLIKELY(digest != 0 && !tt_description_is_known(comm->team.own, digest))) {
        tt_description description = description_of(digest, type, shape, dimensions);
        tt_description_add(comm->team.own, &description);
    }
    return TUTTI_OK;
}

static _Thread_local tt_description next_tagged;

tutti_status tutti_describe_tagged(const char *type, const size_t *shape, int dimensions)
{
    TT_TRY(check_shape(__func__, shape, dimensions));
    uint32_t digest = digest_of(type, shape, dimensions);
    next_tagged = digest ? description_of(digest, type, shape, dimensions) : (tt_description){0};
    return TUTTI_OK;
}

tt_description tt_take_tagged_description(void)
{
    tt_description description = next_tagged;
    next_tagged = (tt_description){0};
    return description;
}
