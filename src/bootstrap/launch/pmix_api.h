/* The part of the PMIx standard's ABI that bootstrap needs, so that the build needs no PMIx header.
 * A test compares it with a real header. */
#ifndef TT_BOOTSTRAP_LAUNCH_PMIX_API_H
#define TT_BOOTSTRAP_LAUNCH_PMIX_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TT_PMIX_ALL_RANKS (UINT32_MAX - 1)
#define TT_PMIX_GLOBAL 3
#define TT_PMIX_JOB_SIZE "pmix.job.size"
#define TT_PMIX_LOCAL_SIZE "pmix.local.size"
#define TT_PMIX_LOCAL_RANK "pmix.lrank"
#define TT_PMIX_COLLECT "pmix.collect"

enum { TT_PMIX_BOOL = 1, TT_PMIX_STRING = 3, TT_PMIX_UINT16 = 13, TT_PMIX_UINT32 = 14 };

typedef struct {
    char job[256];
    uint32_t rank;
} tt_pmix_process;

typedef struct {
    uint16_t type;
    union {
        bool flag;
        char *string;
        uint16_t short_number;
        uint32_t number;
        void *largest[3];
    };
} tt_pmix_value;

typedef struct {
    char key[512];
    uint32_t flags;
    tt_pmix_value value;
} tt_pmix_info;

/* Each int is a status, 0 for success. */
typedef struct {
    int (*init)(tt_pmix_process *self, tt_pmix_info *infos, size_t count);
    int (*finalize)(const tt_pmix_info *infos, size_t count);
    int (*put)(uint8_t scope, const char *key, tt_pmix_value *value);
    int (*commit)(void);
    int (*fence)(const tt_pmix_process *processes, size_t process_count, const tt_pmix_info *infos,
                 size_t count);
    int (*get)(const tt_pmix_process *owner, const char *key, const tt_pmix_info *infos,
               size_t count, tt_pmix_value **value);
    const char *(*explain)(int status);
    const char *(*version)(void);
} tt_pmix;

#endif
