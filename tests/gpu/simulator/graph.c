/* Events, captures and graphs. */
#include <stdlib.h>

#include "gpu/simulator/stream.h"

static sim_graph *graphs;
static _Thread_local int capture_mode;
static _Thread_local int captures;

bool sim_capture_forbids(void)
{
    return captures > 0 && capture_mode != TT_CUDA_CAPTURE_RELAXED;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
    int old = capture_mode;
    capture_mode = *mode;
    *mode = old;
    return 0;
}

int cuEventCreate(void **event, unsigned flags)
{
    (void)flags;
    *event = sim_allocate(sizeof(sim_event));
    return 0;
}

int cuEventDestroy_v2(void *event)
{
    free(event);
    return 0;
}

static int record(sim_event *event, sim_stream *stream)
{
    *event = (sim_event){stream->capture ? NULL : stream, stream->enqueued, stream->capture};
    return 0;
}

/* Waiting for a captured event joins its capture, and a capture cannot wait for other work. */
static int await(sim_event *event, sim_stream *stream, bool external)
{
    if (event->graph && !external && !stream->capture)
        stream->capture = event->graph;
    if (stream->capture && !external)
        return event->graph == stream->capture ? 0 : SIM_CAPTURE_FORBIDS;
    if (external && !stream->capture)
        return SIM_INVALID_VALUE;
    return sim_enqueue(stream, &(sim_operation){.action = AWAIT, .event = event, .point = *event},
                       NULL);
}

int cuEventRecordWithFlags(void *event, void *stream, unsigned flags)
{
    pthread_mutex_lock(&sim_lock);
    int result = flags ? SIM_INVALID_VALUE : record(event, sim_stream_of(stream));
    pthread_mutex_unlock(&sim_lock);
    return result;
}

int cuStreamWaitEvent(void *stream, void *event, unsigned flags)
{
    pthread_mutex_lock(&sim_lock);
    int result = await(event, sim_stream_of(stream), flags);
    pthread_mutex_unlock(&sim_lock);
    return result;
}

int cuEventSynchronize(void *event)
{
    pthread_mutex_lock(&sim_lock);
    sim_event point = *(sim_event *)event;
    while (point.stream && point.stream->done < point.position)
        pthread_cond_wait(&sim_changed, &sim_lock);
    pthread_mutex_unlock(&sim_lock);
    return cuEventQuery(event);
}

int cuEventQuery(void *event)
{
    sim_await_frees();
    pthread_mutex_lock(&sim_lock);
    sim_event point = *(sim_event *)event;
    bool pending = point.stream && point.stream->done < point.position;
    pthread_mutex_unlock(&sim_lock);
    if (point.graph || sim_capture_forbids())
        return SIM_CAPTURE_FORBIDS;
    return sim_current()->crashed ? SIM_LAUNCH_FAILED : pending ? TT_CUDA_NOT_READY : 0;
}

int cuStreamBeginCapture_v2(void *stream, int mode)
{
    (void)mode;
    sim_graph *graph = sim_allocate(sizeof *graph);
    pthread_mutex_lock(&sim_lock);
    *graph = (sim_graph){graphs, graphs ? graphs->id + 1 : 1, .references = 1};
    sim_stream_of(stream)->capture = graphs = graph;
    pthread_mutex_unlock(&sim_lock);
    captures++;
    return 0;
}

int cuStreamEndCapture(void *stream, void **graph)
{
    pthread_mutex_lock(&sim_lock);
    *graph = sim_stream_of(stream)->capture;
    for (sim_stream *joined = sim_streams; joined; joined = joined->next)
        if (joined->capture == *graph)
            joined->capture = NULL;
    pthread_mutex_unlock(&sim_lock);
    captures--;
    return *graph ? 0 : SIM_INVALID_VALUE;
}

int cuStreamGetCaptureInfo_v2(void *stream, int *status, uint64_t *id, void **graph,
                              const void **nodes, size_t *node_count)
{
    pthread_mutex_lock(&sim_lock);
    sim_graph *capture = sim_stream_of(stream)->capture;
    *status = capture != NULL;
    if (id)
        *id = capture ? capture->id : 0;
    if (graph)
        *graph = capture;
    if (nodes && capture) {
        *nodes = &capture->operations.last;
        *node_count = capture->operations.last != NULL;
    }
    pthread_mutex_unlock(&sim_lock);
    return 0;
}

/* A graph's operations run in the order of their capture anyway. */
int cuStreamUpdateCaptureDependencies(void *stream, void **nodes, size_t count, unsigned flags)
{
    pthread_mutex_lock(&sim_lock);
    const sim_graph *capture = sim_stream_of(stream)->capture;
    const sim_operation *added = capture && count == 1 ? capture->records : NULL;
    while (added && added != *nodes)
        added = added->next;
    pthread_mutex_unlock(&sim_lock);
    return added && flags == TT_CUDA_ADD_DEPENDENCIES ? 0 : SIM_INVALID_VALUE;
}

int cuGraphAddEventRecordNode(void **node, void *graph, void *const *after, size_t count,
                              void *event)
{
    sim_graph *found = graph;
    sim_operation *added = sim_allocate(sizeof *added);
    *added =
        (sim_operation){found->records, RECORD, .event = event, .after = count ? *after : NULL};
    *node = found->records = added;
    return count == 1 ? 0 : SIM_INVALID_VALUE;
}

/* Only for one that follows nothing. It runs first. */
int cuGraphAddHostNode(void **node, void *graph, void *const *after, size_t count,
                       const tt_cuda_host_node *call)
{
    sim_queue *operations = &((sim_graph *)graph)->operations;
    sim_operation *added = sim_allocate(sizeof *added);
    pthread_mutex_lock(&sim_lock);
    *added = (sim_operation){operations->first, HOST_CALL, .on_host = *call};
    *node = operations->first = added;
    operations->last = added->next ? operations->last : added;
    pthread_mutex_unlock(&sim_lock);
    return after || count ? SIM_INVALID_VALUE : 0;
}

/* Only for a later operation than the added node already follows. */
int cuGraphAddDependencies(void *graph, void *const *from, void *const *to, size_t count)
{
    sim_operation *added = *to;
    if (!graph || count != 1 || added->action != RECORD || added->after == *from)
        return SIM_INVALID_VALUE;
    /* Added nodes run in the order of the operations that they follow. */
    if (((sim_operation *)*from)->action != RECORD)
        added->after = *from;
    return 0;
}

int cuGraphRemoveDependencies(void *graph, void *const *from, void *const *to, size_t count)
{
    const sim_operation *added = *to;
    return graph && count == 1 && added->after != *from ? 0 : SIM_INVALID_VALUE;
}

int cuGraphInstantiateWithFlags(void **runnable, void *graph, unsigned long long flags)
{
    *runnable = graph;
    ((sim_graph *)graph)->references++;
    return flags ? SIM_INVALID_VALUE : 0;
}

DECLARE(cuGraphUpload, void *runnable, void *stream)

/* A simulated graph needs nothing before its first launch. */
int cuGraphUpload(void *runnable, void *stream)
{
    (void)stream;
    return runnable ? 0 : SIM_INVALID_VALUE;
}

int cuGraphLaunch(void *runnable, void *stream)
{
    int result = 0;
    pthread_mutex_lock(&sim_lock);
    sim_stream *found = sim_stream_of(stream);
    for (const sim_operation *operation = ((sim_graph *)runnable)->operations.first;
         operation && result == 0; operation = operation->next) {
        if (operation->action == AWAIT)
            result = await(operation->event, found, false);
        else
            result = sim_enqueue(found, operation, operation->argument);
        for (const sim_operation *added = ((sim_graph *)runnable)->records; added;
             added = added->next)
            if (added->after == operation)
                record(added->event, found);
    }
    sim_operation end = {.action = END_OF_GRAPH, .point.graph = runnable};
    if (result == 0 && sim_enqueue(found, &end, NULL) == 0)
        ((sim_graph *)runnable)->references++;
    pthread_mutex_unlock(&sim_lock);
    return result;
}

int cuUserObjectCreate(void **object, void *argument, void (*destroy)(void *), unsigned references,
                       unsigned flags)
{
    if (references != 1 || flags != TT_CUDA_USER_OBJECT_NO_SYNC)
        return SIM_INVALID_VALUE;
    sim_user_object *made = sim_allocate(sizeof *made);
    *made = (sim_user_object){NULL, destroy, argument};
    *object = made;
    return 0;
}

int cuUserObjectRelease(void *object, unsigned references)
{
    (void)references;
    sim_user_object *released = object;
    released->destroy(released->argument);
    free(released);
    return 0;
}

int cuGraphRetainUserObject(void *graph, void *object, unsigned references, unsigned flags)
{
    if (!graph || references != 1 || flags != TT_CUDA_USER_OBJECT_MOVE)
        return SIM_INVALID_VALUE;
    pthread_mutex_lock(&sim_lock);
    ((sim_user_object *)object)->next = ((sim_graph *)graph)->objects;
    ((sim_graph *)graph)->objects = object;
    pthread_mutex_unlock(&sim_lock);
    return 0;
}

void sim_graph_release(sim_graph *graph)
{
    if (--graph->references > 0)
        return;
    for (sim_user_object *object; (object = graph->objects);) {
        graph->objects = object->next;
        cuUserObjectRelease(object, 1);
    }
}

int cuGraphDestroy(void *graph)
{
    sim_graph_release(graph);
    return 0;
}

int cuGraphExecDestroy(void *runnable)
{
    return cuGraphDestroy(runnable);
}
