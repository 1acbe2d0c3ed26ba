/* Pairs messages with receives, by MPI's rule: each takes the oldest of the other that matches. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "stats/printable.h"
#include "tagged/state.h"

/* TUTTI_ANY_TAG leaves out the negative tags. */
static int pattern_count(int tag)
{
    return tag >= 0 ? TT_PATTERNS : TT_PATTERNS / 2;
}

static uint64_t pattern_of(const tt_tagged_message *message, int index)
{
    return tt_table_key(index & 1 ? TUTTI_ANY_SOURCE : message->peer->rank,
                        index & 2 ? TUTTI_ANY_TAG : message->header.tag);
}

TT_COLD static void refuse(tt_tagged_request *request, const tt_tagged_message *message)
{
    const tt_message_header *header = &message->header;
    const tt_tagged_call *own = &request->args;
    char theirs[sizeof own->description.text + 1] = "";
    memcpy(theirs, message->text, header->text_bytes);
    tt_make_printable(theirs);
    char room[32] = "any number of";
    if (!own->allocated)
        snprintf(room, sizeof room, "%" PRIu64, tt_signature_bytes(&own->call));
    tt_tagged_set_error(request, TUTTI_ERR_MISMATCH,
                        "the message with tag %d does not match: rank %d sent %" PRIu64
                        " bytes%s%s, but rank %d wants %s bytes%s%s",
                        header->tag, message->peer->rank, header->bytes, *theirs ? " of " : "",
                        theirs, request->tagged->team->rank, room,
                        own->description.digest ? " of " : "", own->description.text);
}

/* Whether the receive takes the message's data. */
static bool accept_data(tt_tagged_request *request, const tt_tagged_message *message)
{
    tt_tagged_call *own = &request->args;
    uint64_t bytes = message->header.bytes;
    request->message = (tutti_envelope){message->peer->rank, message->header.tag, bytes};
    if ((!own->allocated && bytes > tt_signature_bytes(&own->call)) ||
        !tt_descriptions_match(message->header.description, (uint32_t)own->description.digest))
        refuse(request, message);
    else if (own->allocated && bytes > 0 && !(own->buffer = malloc(bytes)))
        tt_tagged_set_error(request, TUTTI_ERR_SYSTEM,
                            "cannot allocate %" PRIu64 " bytes for a message from rank %d", bytes,
                            message->peer->rank);
    return request->status == TUTTI_OK;
}

static void return_credit(tt_tagged *tagged, tt_tagged_peer *peer, uint64_t bytes)
{
    if (peer->rank == tagged->team->rank) {
        peer->eager_sent -= tt_eager_cost(bytes);
        return;
    }
    peer->credit_owed += tt_eager_cost(bytes);
    tt_tagged_activate(tagged, peer);
}

static void deliver(tt_tagged_request *request, const tt_tagged_message *message)
{
    bool takes_data = accept_data(request, message);
    request->id = message->header.id;
    tt_tagged_move(request, message->peer, TT_MATCHED);
    if (!message->data && !message->local)
        return;
    if (takes_data && message->header.bytes > 0)
        memcpy(request->args.buffer, message->local ? message->local->args.buffer : message->data,
               message->header.bytes);
    if (message->local)
        tt_tagged_end(message->local);
    else
        return_credit(request->tagged, message->peer, message->header.bytes);
    tt_tagged_end(request);
}

static void keep(tt_tagged *tagged, const tt_tagged_message *message)
{
    size_t text_bytes = message->header.text_bytes;
    size_t data_bytes = message->data ? message->header.bytes : 0;
    tt_unexpected *kept = malloc(sizeof *kept + text_bytes + data_bytes);
    if (!kept) {
        tt_team_raise_own(tagged->team, TT_FAIL_SYSTEM("cannot allocate an unexpected message"));
        return;
    }
    kept->message = *message;
    kept->message.text = memcpy(kept->bytes, message->text, text_bytes);
    if (message->data)
        kept->message.data = memcpy(kept->bytes + text_bytes, message->data, data_bytes);
    for (int i = 0; i < pattern_count(message->header.tag); i++)
        tt_table_add(&tagged->patterns, &kept->entries[i], pattern_of(message, i), kept);
    TAILQ_INSERT_TAIL(&tagged->unexpected, kept, link);
}

static void forget(tt_tagged *tagged, tt_unexpected *kept)
{
    for (int i = 0; i < pattern_count(kept->message.header.tag); i++)
        tt_table_remove(&tagged->patterns, &kept->entries[i]);
    TAILQ_REMOVE(&tagged->unexpected, kept, link);
    free(kept);
}

void tt_tagged_match_message(tt_tagged *tagged, const tt_tagged_message *message)
{
    tt_tagged_request *oldest = NULL;
    for (int i = 0; i < pattern_count(message->header.tag); i++) {
        tt_tagged_request *found = tt_table_find(&tagged->posted, pattern_of(message, i));
        if (found && (!oldest || found->args.call.number < oldest->args.call.number))
            oldest = found;
    }
    if (oldest)
        deliver(oldest, message);
    else
        keep(tagged, message);
}

void tt_tagged_match_receive(tt_tagged_request *request)
{
    tt_tagged *tagged = request->tagged;
    tt_unexpected *kept = tt_table_find(&tagged->patterns, request->entry.key);
    if (!kept)
        return;
    deliver(request, &kept->message);
    forget(tagged, kept);
}

void tt_tagged_drop_unexpected(tt_tagged *tagged)
{
    for (tt_unexpected *kept = TAILQ_FIRST(&tagged->unexpected), *next; kept; kept = next) {
        next = TAILQ_NEXT(kept, link);
        forget(tagged, kept);
    }
}
