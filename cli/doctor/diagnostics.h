/* Notes, warnings and problems, collected for the last table of the report. */
#ifndef CLI_DOCTOR_DIAGNOSTICS_H
#define CLI_DOCTOR_DIAGNOSTICS_H

#include <stdbool.h>

typedef enum { DIAGNOSTIC_NOTE, DIAGNOSTIC_WARNING, DIAGNOSTIC_PROBLEM } diagnostic_level;

#define DIAGNOSTIC_BYTES 1024
#define HOST_BYTES 65

typedef struct {
    diagnostic_level level;
    char text[DIAGNOSTIC_BYTES];
} diagnostic;

__attribute__((format(printf, 2, 3))) void diagnostics_add(diagnostic_level level,
                                                           const char *format, ...);

/* Removes up to `capacity` warnings and problems and stores them for sending to rank 0. Returns
 * their number. */
int diagnostics_export(diagnostic *diagnostics, int capacity);

/* Adds one from `host`, or from this process if that is NULL. Equal texts are shown once. */
void diagnostics_merge(const diagnostic *value, const char *host);

/* Returns whether any is a problem. */
bool diagnostics_print(void);

#endif
