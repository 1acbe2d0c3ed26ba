/* Tells the ranks which of them have ended, so that no init waits for those. The library reads the
 * file that TUTTI_EVENTS names: the id, then a line for each rank that has ended. It adds a line
 * for each replacement that is admitted. */
#ifndef CLI_RUN_EVENTS_H
#define CLI_RUN_EVENTS_H

#include <sys/types.h>

/* Makes the file and sets the variable, or fails. TUTTI_ID must be set. */
int events_create(void);

/* `status` is a wait status. */
void events_report_end(int file, int rank, int status);

/* The next rank, from `*offset` on, whose replacement has been admitted; or -1. */
int events_next_admission(int file, off_t *offset);

#endif
