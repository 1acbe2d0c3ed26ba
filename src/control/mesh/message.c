#include "control/mesh/message.h"

#include "control/votes.h"

static bool is_call(const tt_signature *call)
{
    return call->kind < TT_KIND_COUNT && call->type < TT_DTYPE_COUNT &&
           call->op <= TT_OP_PREMUL_SUM && call->skip <= TT_SKIP_UNNAMED;
}

/* It names a world rank, which may be beyond this communicator's size. */
static bool is_root_cause(int32_t root_cause)
{
    return root_cause >= -TT_MAX_RANKS && root_cause <= TT_MAX_RANKS;
}

static void code_stall(tt_codec *codec, tt_stall *stall)
{
    if (tt_code_count(codec, !codec->from && stall->call.number != 0, 1))
        TT_CODE(codec, *stall);
    else if (codec->from)
        *stall = (tt_stall){0};
    tt_code_require(codec,
                    is_call(&stall->call) && stall->peer >= -1 && stall->peer < codec->ranks);
}

static void code_chain(tt_codec *codec, tt_chain *chain)
{
    size_t count = tt_code_count(codec, codec->from ? 0 : chain->count, TT_CHAIN_ENTRIES);
    if (codec->from)
        chain->count = count;
    if (count == 0)
        return;
    TT_CODE(codec, chain->length);
    TT_CODE(codec, chain->checkpoint);
    for (tt_chain_entry *entry = chain->entries; entry < chain->entries + count; entry++) {
        TT_CODE(codec, *entry);
        /* Their ranks are those of other communicators, which may be larger. */
        tt_code_require(codec, is_call(&entry->call) && entry->rank >= 0 &&
                                   entry->rank < TT_MAX_RANKS && entry->peer >= -1 &&
                                   entry->peer < TT_MAX_RANKS);
    }
}

static void code_excerpt(tt_codec *codec, tt_excerpt *excerpt)
{
    TT_CODE(codec, excerpt->newest);
    size_t count = tt_code_count(codec, codec->from ? 0 : excerpt->count,
                                 TT_MIN(excerpt->newest, TT_COUNT_OF(excerpt->calls)));
    if (codec->from)
        excerpt->count = count;
    tt_code_bytes(codec, excerpt->calls, count * sizeof *excerpt->calls);
    for (size_t i = 0; i < count; i++)
        tt_code_require(codec, is_call(&excerpt->calls[i]));
}

static void code_status(tt_codec *codec, tt_rank_status *status)
{
    tt_code_bytes(codec, status, offsetof(tt_rank_status, stalls));
    tt_code_require(codec, is_root_cause(status->root_cause));
    for (int source = 0; source < TT_STALL_SOURCES; source++)
        code_stall(codec, &status->stalls[source]);
    code_chain(codec, &status->chain);
    code_excerpt(codec, &status->collectives);
    code_excerpt(codec, &status->transfers);
    size_t count = tt_code_count(codec, codec->from ? 0 : status->description_count,
                                 TT_COUNT_OF(status->descriptions));
    if (codec->from)
        status->description_count = count;
    tt_code_bytes(codec, status->descriptions, count * sizeof *status->descriptions);
}

void tt_mesh_message_code(tt_codec *codec, void *any)
{
    tt_mesh_message *message = any;
    TT_CODE(codec, message->type);
    TT_CODE(codec, message->rank);
    tt_code_require(codec, message->rank >= 0 && message->rank < codec->ranks);
    switch (message->type) {
    case TT_MESH_FAULT:
        tt_code_fault(codec, &message->fault);
        break;
    case TT_MESH_STATUS:
        code_status(codec, &message->status);
        break;
    case TT_MESH_ADDRESS:
        TT_CODE(codec, message->address);
        break;
    case TT_MESH_LEVEL:
        TT_CODE(codec, message->level);
        break;
    case TT_MESH_DEPARTURE:
        TT_CODE(codec, message->departure);
        tt_code_require(codec, is_call(&message->departure.last) &&
                                   is_root_cause(message->departure.root_cause) &&
                                   message->departure.state >= TT_PEER_LEFT &&
                                   message->departure.state <= TT_PEER_UNREACHABLE);
        break;
    case TT_MESH_MARKS:
        TT_CODE(codec, message->marks);
        tt_code_require(codec, message->marks <= TT_MARK_ALL);
        break;
    case TT_MESH_VOTE:
        TT_CODE(codec, message->vote);
        tt_code_require(codec, is_call(&message->vote.last));
        break;
    case TT_MESH_FIRST_ON_GPU:
        TT_CODE(codec, message->first_on_gpu);
        break;
    default:
        tt_code_require(codec, false);
    }
}
