/* Sends and receives with tags. */
#include "api/call.h"

static tutti_status check(const char *function, const tutti_comm *comm, const tt_tagged_call *args,
                          tutti_dtype type)
{
    const tt_signature *call = &args->call;
    bool sends = call->kind == TT_SEND;
    if ((unsigned)type >= TT_DTYPE_COUNT)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: type %d is not a tutti_dtype", function, (int)type);
    if (call->count > TT_MAX_BUFFER_BYTES / tt_dtype_size(type))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: count is %zu, which no memory could hold", function,
                       (size_t)call->count);
    if (call->count > 0 && !args->buffer)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: %s is NULL", function, sends ? "in" : "out");
    if (call->root < (sends ? 0 : TUTTI_ANY_SOURCE) || call->root >= comm->size)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: peer is %d, but the ranks are 0 to %d", function,
                       call->root, comm->size - 1);
    if (sends && (int32_t)call->detail == TUTTI_ANY_TAG)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: tag is %d, with which a receive takes any tag",
                       function, TUTTI_ANY_TAG);
    return TUTTI_OK;
}

static tt_signature signature_of(tt_kind kind, size_t count, int peer, int tag)
{
    return (tt_signature){
        .count = count, .detail = (uint32_t)tag, .root = peer, .kind = kind, .op = TT_OP_TAGGED};
}

static tutti_status post(const char *function, tutti_comm *comm, tt_tagged_call *args,
                         tutti_dtype type, tutti_request **request)
{
    args->call.type = (uint8_t)type;
    args->description = tt_take_tagged_description();
    if (request)
        *request = NULL;
    if (!comm || !request)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: %s is NULL", function, comm ? "request" : "comm");
    TT_TRY(tt_comm_usable(comm));
    TT_TRY(check(function, comm, args, type));
    return tt_tagged_post(comm->tagged, args, request);
}

tutti_status tutti_isend(tutti_comm *comm, const void *in, size_t count, tutti_dtype type, int peer,
                         int tag, tutti_request **request)
{
    tt_tagged_call args = {signature_of(TT_SEND, count, peer, tag), (char *)in};
    return post(__func__, comm, &args, type, request);
}

tutti_status tutti_irecv(tutti_comm *comm, void *out, size_t count, tutti_dtype type, int peer,
                         int tag, tutti_envelope *envelope, tutti_request **request)
{
    tt_tagged_call args = {signature_of(TT_RECV, count, peer, tag), out, NULL, envelope};
    return post(__func__, comm, &args, type, request);
}

tutti_status tutti_irecv_alloc(tutti_comm *comm, void **out, int peer, int tag,
                               tutti_envelope *envelope, tutti_request **request)
{
    if (!out) {
        tt_take_tagged_description();
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: out is NULL", __func__);
    }
    *out = NULL;
    tt_tagged_call args = {signature_of(TT_RECV, 0, peer, tag), NULL, out, envelope};
    return post(__func__, comm, &args, TUTTI_U8, request);
}

tutti_status tutti_finish_tagged(tutti_comm *comm)
{
    TT_REQUIRE(comm);
    if (tt_comm_phase(comm) == TT_READY && comm->tagged)
        tt_tagged_finish(comm->tagged);
    return TUTTI_OK;
}
