/* Other processes' GPU regions, mapped into this one. The control thread queues their requests, and
 * the service thread carries them out. */
#ifndef TT_GPU_EXEC_IMPORT_H
#define TT_GPU_EXEC_IMPORT_H

#include "control/team.h"

/* Until this is called, the control thread refuses such requests. */
void tt_gpu_import_accept_requests(void);

/* Keeps the team's imported regions mapped while the graph being captured exists, unless their
 * owners withdraw them. The context is entered. */
tutti_status tt_gpu_import_retain_in_graph(const tt_team *team, void *stream);

/* For the service thread. Answers the requests, and unmaps what belonged to processes that have
 * ended. True if any region stays mapped. */
bool tt_gpu_import_serve(void);

#endif
