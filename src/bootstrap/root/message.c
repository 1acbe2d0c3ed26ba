#include "bootstrap/root/message.h"

static bool is_peer_info(const tt_peer_info *info)
{
    return info->host[sizeof info->host - 1] == '\0' && info->world_rank >= 0 &&
           info->world_rank < TT_MAX_RANKS;
}

static void code_request(tt_codec *codec, int rank, tt_join_request *request)
{
    TT_CODE(codec, *request);
    tt_code_require(codec, request->size > (uint64_t)rank && request->size <= TT_MAX_RANKS &&
                               tt_settings_are_valid(&request->settings) &&
                               is_peer_info(&request->info));
}

static void code_table(tt_codec *codec, tt_root_message *message)
{
    size_t count =
        tt_code_count(codec, codec->from ? 0 : (size_t)message->table.count, TT_MAX_RANKS);
    size_t bytes = count * sizeof(tt_peer_info);
    if (!codec->from) {
        tt_code_bytes(codec, (void *)message->table.peers, bytes);
        return;
    }
    tt_code_require(codec, codec->at + bytes <= codec->length);
    message->table.count = (int32_t)count;
    message->table.peers = codec->valid ? codec->from + codec->at : NULL;
    for (size_t i = 0; i < count && codec->valid; i++) {
        tt_peer_info info = {0};
        TT_CODE(codec, info);
        tt_code_require(codec, is_peer_info(&info));
    }
}

void tt_root_message_code(tt_codec *codec, void *any)
{
    tt_root_message *message = any;
    TT_CODE(codec, message->type);
    TT_CODE(codec, message->rank);
    tt_code_require(codec, message->type >= TT_ROOT_JOIN && message->type <= TT_ROOT_FAULT &&
                               message->rank >= 0 && message->rank < codec->ranks);
    switch (message->type) {
    case TT_ROOT_JOIN:
        code_request(codec, message->rank, &message->request);
        break;
    case TT_ROOT_POSITION:
        TT_CODE(codec, message->position);
        tt_code_require(codec, message->position.index < TT_MAX_RANKS &&
                                   is_peer_info(&message->position.parent));
        break;
    case TT_ROOT_TABLE:
        code_table(codec, message);
        break;
    case TT_ROOT_PRESENT:
        tt_code_rank_set(codec, &message->present);
        break;
    case TT_ROOT_FAULT:
        tt_code_fault(codec, &message->fault);
        break;
    default:
        break;
    }
}
