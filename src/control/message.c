#include "control/message.h"

/* Moves the fields between a note and its bytes, so that one description serves both ways. */
typedef struct {
    unsigned char *to;         /* NULL when decoding or measuring */
    const unsigned char *from; /* NULL unless decoding; only then is the note written to */
    size_t length;
    size_t at;
    int ranks;
    bool valid;
} codec;

#define CODE(coder, field) code_bytes(coder, &(field), sizeof(field))

static void require(codec *coder, bool condition)
{
    coder->valid &= condition || !coder->from;
}

static void code_bytes(codec *coder, void *field, size_t bytes)
{
    require(coder, coder->at + bytes <= coder->length);
    if (coder->to)
        memcpy(coder->to + coder->at, field, bytes);
    else if (coder->from && coder->valid)
        memcpy(field, coder->from + coder->at, bytes);
    else if (coder->from)
        memset(field, 0, bytes);
    coder->at += bytes;
}

/* Whatever was sent, the result is in range. */
static size_t code_count(codec *coder, size_t count, size_t most)
{
    uint32_t wire = (uint32_t)count;
    CODE(coder, wire);
    require(coder, wire <= most);
    return coder->valid ? wire : 0;
}

static void code_set(codec *coder, tt_rank_set *set)
{
    size_t words = coder->from ? 0 : TT_COUNT_OF(set->words);
    while (words > 0 && set->words[words - 1] == 0)
        words--;
    words = code_count(coder, words, TT_COUNT_OF(set->words));
    if (coder->from)
        memset(set, 0, sizeof *set);
    code_bytes(coder, set->words, words * sizeof *set->words);
    require(coder, tt_rank_set_next(set, coder->ranks) < 0);
}

static void code_fault(codec *coder, tt_fault *fault)
{
    CODE(coder, fault->status);
    require(coder, fault->status > TUTTI_IN_PROGRESS && fault->status <= TUTTI_ERR_UNSUPPORTED);
    code_set(coder, &fault->culprits);
    size_t length = code_count(coder, coder->from ? 0 : strlen(fault->message), TT_ERROR_BYTES - 1);
    code_bytes(coder, fault->message, length);
    if (coder->from)
        fault->message[length] = '\0';
}

static bool is_call(const tt_signature *call)
{
    return call->kind < TT_KIND_COUNT && call->type < TT_DTYPE_COUNT &&
           call->op <= TT_OP_PREMUL_SUM && call->skip <= TT_SKIP_UNNAMED;
}

/* A blame names a rank of the first communicator, which may be larger. */
static bool is_blame(int32_t blame)
{
    return blame >= -TT_MAX_RANKS && blame <= TT_MAX_RANKS;
}

static void code_stall(codec *coder, tt_stall *stall)
{
    if (code_count(coder, !coder->from && stall->call.number != 0, 1))
        CODE(coder, *stall);
    else if (coder->from)
        *stall = (tt_stall){0};
    require(coder, is_call(&stall->call) && stall->peer >= -1 && stall->peer < coder->ranks);
}

static void code_chain(codec *coder, tt_chain *chain)
{
    size_t count = code_count(coder, coder->from ? 0 : chain->count, TT_CHAIN_ENTRIES);
    if (coder->from)
        chain->count = count;
    if (count == 0)
        return;
    CODE(coder, chain->length);
    CODE(coder, chain->checkpoint);
    for (tt_chain_entry *entry = chain->entries; entry < chain->entries + count; entry++) {
        CODE(coder, *entry);
        /* Their ranks are those of other communicators, which may be larger. */
        require(coder, is_call(&entry->call) && entry->rank >= 0 && entry->rank < TT_MAX_RANKS &&
                           entry->peer >= -1 && entry->peer < TT_MAX_RANKS);
    }
}

static void code_excerpt(codec *coder, tt_excerpt *excerpt)
{
    CODE(coder, excerpt->newest);
    size_t count = code_count(coder, coder->from ? 0 : excerpt->count,
                              TT_MIN(excerpt->newest, TT_COUNT_OF(excerpt->calls)));
    if (coder->from)
        excerpt->count = count;
    code_bytes(coder, excerpt->calls, count * sizeof *excerpt->calls);
    for (size_t i = 0; i < count; i++)
        require(coder, is_call(&excerpt->calls[i]));
}

static void code_digest(codec *coder, tt_digest *digest)
{
    code_bytes(coder, digest, offsetof(tt_digest, stalls));
    require(coder, is_blame(digest->blame));
    for (int source = 0; source < TT_STALL_SOURCES; source++)
        code_stall(coder, &digest->stalls[source]);
    code_chain(coder, &digest->chain);
    code_excerpt(coder, &digest->collectives);
    code_excerpt(coder, &digest->transfers);
    size_t count = code_count(coder, coder->from ? 0 : digest->description_count,
                              TT_COUNT_OF(digest->descriptions));
    if (coder->from)
        digest->description_count = count;
    code_bytes(coder, digest->descriptions, count * sizeof *digest->descriptions);
}

static bool is_member(const tt_peer_info *member)
{
    return member->host[sizeof member->host - 1] == '\0' && member->world_rank >= 0 &&
           member->world_rank < TT_MAX_RANKS;
}

static void code_application(codec *coder, int rank, tt_application *application)
{
    CODE(coder, *application);
    require(coder, application->size > (uint64_t)rank && application->size <= TT_MAX_RANKS &&
                       tt_settings_are_valid(&application->settings) &&
                       is_member(&application->member));
}

static void code_table(codec *coder, tt_note *note)
{
    size_t count = code_count(coder, coder->from ? 0 : (size_t)note->table.count, TT_MAX_RANKS);
    size_t bytes = count * sizeof(tt_peer_info);
    if (!coder->from) {
        code_bytes(coder, (void *)note->table.members, bytes);
        return;
    }
    require(coder, coder->at + bytes <= coder->length);
    note->table.count = (int32_t)count;
    note->table.members = coder->valid ? coder->from + coder->at : NULL;
    for (size_t i = 0; i < count && coder->valid; i++) {
        tt_peer_info member = {0};
        CODE(coder, member);
        require(coder, is_member(&member));
    }
}

static void code_body(codec *coder, tt_note *note)
{
    switch (note->type) {
    case TT_NOTE_CHECK_IN:
        code_application(coder, note->rank, &note->application);
        break;
    case TT_NOTE_PLACE:
        CODE(coder, note->place);
        require(coder, note->place.position < TT_MAX_RANKS && is_member(&note->place.parent));
        break;
    case TT_NOTE_TABLE:
        code_table(coder, note);
        break;
    case TT_NOTE_PRESENT:
        code_set(coder, &note->present);
        break;
    case TT_NOTE_FAULT:
        code_fault(coder, &note->fault);
        break;
    case TT_NOTE_DIGEST:
        code_digest(coder, &note->digest);
        break;
    case TT_NOTE_CARD:
        CODE(coder, note->card);
        break;
    case TT_NOTE_LEVEL:
        CODE(coder, note->level);
        break;
    case TT_NOTE_FATE:
        CODE(coder, note->fate);
        require(coder, is_call(&note->fate.last) && is_blame(note->fate.blame) &&
                           note->fate.state >= TT_PEER_LEFT &&
                           note->fate.state <= TT_PEER_UNREACHABLE);
        break;
    case TT_NOTE_MARKS:
        CODE(coder, note->marks);
        break;
    case TT_NOTE_VOTE:
        CODE(coder, note->vote);
        require(coder, is_call(&note->vote.last) && note->vote.stage >= TT_VOTE_OFFER &&
                           note->vote.stage <= TT_VOTE_FINAL && note->vote.size >= 0 &&
                           note->vote.size <= coder->ranks);
        break;
    default:
        break;
    }
}

static void code_note(codec *coder, tt_note *note)
{
    CODE(coder, note->type);
    CODE(coder, note->rank);
    require(coder, note->type >= TT_NOTE_CHECK_IN && note->type < TT_NOTE_TYPES &&
                       note->rank >= 0 && note->rank < coder->ranks);
    if (coder->valid)
        code_body(coder, note);
}

size_t tt_note_encode(const tt_note *note, unsigned char *bytes)
{
    codec coder = {.ranks = TT_MAX_RANKS, .valid = true};
    coder.to = bytes;
    code_note(&coder, (tt_note *)note);
    return coder.at;
}

bool tt_note_decode(const unsigned char *bytes, size_t length, int ranks, tt_note *note)
{
    codec coder = {.from = bytes, .length = length, .ranks = ranks, .valid = true};
    code_note(&coder, note);
    return coder.valid && coder.at == length;
}
