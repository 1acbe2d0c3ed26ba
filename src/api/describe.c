/* tutti_describe: a call's type name and shape, which the ranks compare with its signature. */
#include "api/call.h"
#include "control/description.h"

#define MAX_DIMENSIONS 1024
#define SHAPE_SHIFT 8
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

TT_COLD static void publish(tt_rank_state *state, uint32_t digest, const char *type,
                            const size_t *shape, int dimensions)
{
    tt_description description = {digest};
    tt_text text = tt_text_start(description.text, sizeof description.text);
    tt_text_add(&text, "%.32s", type ? type : "data");
    if (digest & TT_DESCRIBED_SHAPE) {
        for (int i = 0; i < dimensions; i++)
            tt_text_add(&text, "%s%zu", i == 0 ? " of shape (" : ", ", shape[i]);
        tt_text_add(&text, ")");
    }
    tt_description_add(state, &description);
}

tutti_status tutti_describe(tutti_comm *comm, const char *type, const size_t *shape, int dimensions)
{
    if (!comm || (dimensions > 0 && !shape))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_describe: %s is NULL", comm ? "shape" : "comm");
    if (dimensions < 0 || dimensions > MAX_DIMENSIONS)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_describe: dimensions is %d, but must be 0 to %d",
                       dimensions, MAX_DIMENSIONS);
    TT_TRY(tt_group_check_comm(comm));
    if (comm->described == TT_MAX_GROUP_CALLS)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "tutti_describe: a list has at most %zu tensors",
                       TT_MAX_GROUP_CALLS);
    uint32_t digest = (type ? digest_of_type(type) : 0) |
                      (dimensions >= 2 ? digest_of_shape(shape, dimensions) : 0);
    if (tt_buffer_reserve(&comm->descriptions, (comm->described + 1) * sizeof digest,
                          "a description") != TUTTI_OK)
        return tt_team_raise_own(&comm->team, TUTTI_ERR_SYSTEM);
    ((uint32_t *)comm->descriptions.data)[comm->described++] = digest;
    if (digest != 0 && !tt_description_is_known(comm->team.own, digest))
        publish(comm->team.own, digest, type, shape, dimensions);
    return TUTTI_OK;
}
