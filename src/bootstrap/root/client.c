#include "bootstrap/root/client.h"

#include <stdlib.h>

#include "bootstrap/root/client_protocol.h"

#define QUERY_TIMEOUT (300 * TT_MILLISECOND)
#define CLOSE_TIMEOUT (100 * TT_MILLISECOND)
#define TABLE_TIME_PER_RANK (100 * TT_MICROSECOND)

tutti_status tt_root_client_start(const tt_root_client_options *options, tt_root_client **client)
{
    tt_root_client *self = calloc(1, sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");

    self->options = *options;
    self->root = options->handle->root;
    self->event = TT_DESCRIPTOR_CLOSED;
    self->status = TUTTI_IN_PROGRESS;
    tt_loop_lock(&tt_control_loop);
    tutti_status status = tt_client_begin(self);
    tt_loop_unlock(&tt_control_loop);
    if (status == TUTTI_OK)
        *client = self;
    else
        tt_root_client_end(self);
    return status;
}

int tt_root_client_descriptor(const tt_root_client *client)
{
    return client->event.number;
}

tutti_status tt_root_client_poll(tt_root_client *client, tt_peer_info **peers, tt_fault *fault)
{
    tt_loop_lock(&tt_control_loop);
    tutti_status status = client->status;
    if (status == TUTTI_OK) {
        *peers = client->peers;
        client->peers = NULL;
    } else if (status != TUTTI_IN_PROGRESS) {
        *fault = client->fault;
    }
    tt_loop_unlock(&tt_control_loop);
    return status == TUTTI_IN_PROGRESS ? TUTTI_OK : status;
}

bool tt_root_client_query(tt_root_client *client, tt_rank_set *present, int *unreached,
                          tt_text *obstacle)
{
    int64_t deadline = tt_now() + QUERY_TIMEOUT;
    tt_loop_lock(&tt_control_loop);
    client->answered = false;
    if (client->state != TT_CLIENT_JOINING)
        tt_client_send_query(client, QUERY_TIMEOUT);
    while (client->state != TT_CLIENT_JOINING && !client->answered &&
           tt_loop_wait(&tt_control_loop, deadline))
        continue;
    tt_client_note_unanswered_dials(client);
    tt_text_add(obstacle, "%s", client->obstacle);
    *present = client->present;
    *unreached = client->obstacle[0] && client->misses_parent ? client->parent_rank : -1;
    bool answered = client->answered;
    tt_loop_unlock(&tt_control_loop);
    return answered;
}

void tt_root_client_fail(tt_root_client *client, const tt_fault *fault)
{
    tt_loop_lock(&tt_control_loop);
    if (!client->has_sent_fault) {
        client->has_sent_fault = true;
        client->status = fault->status;
        client->fault = *fault;
        tt_client_broadcast_and_close(client,
                                      &(tt_root_message){.type = TT_ROOT_FAULT, .fault = *fault});
        tt_endpoint_hold(&client->endpoint, false);
    }
    tt_loop_unlock(&tt_control_loop);
}

void tt_root_client_end(tt_root_client *client)
{
    if (!client)
        return;
    tt_loop_lock(&tt_control_loop);
    int64_t table_ranks = client->status == TUTTI_OK ? (int64_t)client->options.request.size : 0;
    client->status = TUTTI_ERR_ABORTED;
    tt_client_broadcast_and_close(client, &(tt_root_message){.type = TT_ROOT_RETRY});
    client->endpoint.holding = true;
    tt_endpoint_hang_up(&client->endpoint, CLOSE_TIMEOUT + table_ranks * TABLE_TIME_PER_RANK);
    tt_handler_stop(&client->retry_timer);
    tt_handler_stop(&client->refusal_timer);
    tt_endpoint_end(&client->endpoint);
    tt_loop_unlock(&tt_control_loop);
    tt_descriptor_close(&client->event);
    free(client->peers);
    free(client);
}
