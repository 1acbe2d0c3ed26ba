/* Init errors that both a machine's ranks and the bootstrap root can detect. Each sets this
 * thread's last error, and returns its status. */
#ifndef TT_BOOTSTRAP_ERRORS_H
#define TT_BOOTSTRAP_ERRORS_H

#include "control/conn.h"

tutti_status tt_sizes_differ(int rank, int size, int other_rank, int other);
tutti_status tt_rank_is_taken(int rank);
tutti_status tt_rank_ended_in_init(int rank);
tutti_status tt_rank_hung_up_in_init(const tt_conn *conn);

#endif
