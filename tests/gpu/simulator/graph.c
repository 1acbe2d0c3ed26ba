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

static int record(sim_event *event, sim_stream *stream, bool external)
{
    if (external)
        return stream->capture
                   ? sim_enqueue(stream, &(sim_operation){.action = RECORD, .event = event}, NULL)
                   : SIM_INVALID_VALUE;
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
    int result = record(event, sim_stream_of(stream), flags);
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

int cuEventQuery(void *event)
{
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
    *graph = (sim_graph){graphs, graphs ? graphs->id + 1 : 1};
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
    const sim_graph *capture = sim_stream_of(stream)->capture;
    *status = capture != NULL;
    *id = capture ? capture->id : 0;
    pthread_mutex_unlock(&sim_lock);
    return graph || nodes || node_count ? SIM_INVALID_VALUE : 0;
}

int cuGraphInstantiateWithFlags(void **runnable, void *graph, unsigned long long flags)
{
    *runnable = graph;
    return flags ? SIM_INVALID_VALUE : 0;
}

int cuGraphLaunch(void *runnable, void *stream)
{
    int result = 0;
    pthread_mutex_lock(&sim_lock);
    sim_stream *found = sim_stream_of(stream);
    for (const sim_operation *operation = ((sim_graph *)runnable)->operations.first;
         operation && result == 0; operation = operation->next) {
        if (operation->action == RECORD)
            result = record(operation->event, found, false);
        else if (operation->action == AWAIT)
            result = await(operation->event, found, false);
        else
            result = sim_enqueue(found, operation, operation->argument);
    }
    pthread_mutex_unlock(&sim_lock);
    return result;
}
