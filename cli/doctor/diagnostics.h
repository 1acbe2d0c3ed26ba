/* What the doctor has to say, kept for the end of the report. */
#ifndef CLI_DOCTOR_DIAGNOSTICS_H
#define CLI_DOCTOR_DIAGNOSTICS_H

#include <stdbool.h>

typedef enum { FINDING_NOTE, FINDING_WARNING, FINDING_PROBLEM } finding_level;

#define FINDING_BYTES 1024
#define HOST_BYTES 65

typedef struct {
    finding_level level;
    char text[FINDING_BYTES];
} finding;

__attribute__((format(printf, 2, 3))) void findings_add(finding_level level, const char *format,
                                                        ...);

/* Moves up to `capacity` of those above a note, which findings_adopt can then take back from all
 * machines. The same text from many is shown once. */
int findings_hand_over(finding *findings, int capacity);
void findings_adopt(const finding *found, const char *host);

/* Returns whether any is a problem. */
bool findings_print(void);

#endif
