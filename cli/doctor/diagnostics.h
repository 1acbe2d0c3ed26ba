/* What the doctor has to say, kept for the end of the report. */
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

/* Moves up to `capacity` of those above a note, which findings_adopt can then take back from all
 * machines. The same text from many is shown once. */
int diagnostics_export(diagnostic *diagnostics, int capacity);
void diagnostics_merge(const diagnostic *value, const char *host);

/* Returns whether any is a problem. */
bool diagnostics_print(void);

#endif
