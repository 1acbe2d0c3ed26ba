#include "base/settings.h"

#include <ctype.h>
#include <limits.h>
#include <locale.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"

#define WORD_BYTES 64
#define MAX_SECONDS INT64_C(1000000000)

typedef enum { CHOICE, DURATION, INTEGER, PATH, READ_ELSEWHERE } setting_type;

typedef struct {
    setting_type type;
    size_t field;        /* -1 while neither the variable nor `initial` gives a value */
    tutti_setting about; /* its choices are in the enum's order */
} setting;

#define ABOUT(...)                                                                                 \
    {                                                                                              \
        sizeof(tutti_setting), __VA_ARGS__                                                         \
    }
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define FIELD(name) offsetof(tt_settings, name)

static const char *const algorithms[] = {
    "auto",     "one-shot", "two-shot",      "halving-doubling", "ring", "double-tree",
    "binomial", "bruck",    "node-two-shot", "node-tree",        NULL};

static const char *const isas[] = {"auto", "portable", "avx2", "avx512", "zen5", "neon", NULL};

/* `tutti --help` and the man page print this, and a test compares it with docs/settings.md. */
static const setting table[] = {
    {CHOICE, FIELD(log),
     ABOUT("TUTTI_LOG", "warn", "what is written to stderr",
           CHOICES("off", "error", "warn", "info", "debug"))},
    {DURATION, FIELD(timeout),
     ABOUT("TUTTI_TIMEOUT", "0",
           "how long a call waits for a live rank, such as 30 or 10min; 0 is for ever")},
    {DURATION, FIELD(peer_timeout),
     ABOUT("TUTTI_PEER_TIMEOUT", "60s", "how long a rank may be silent before it counts as lost")},
    {DURATION, FIELD(warn_after),
     ABOUT("TUTTI_WARN_AFTER", "60s", "when a wait first logs whom it is for")},
    {CHOICE, FIELD(stats),
     ABOUT("TUTTI_STATS", "0", "whether each rank writes its statistics to stderr at destroy",
           CHOICES("0", "1"))},
    {CHOICE, FIELD(profile),
     ABOUT("TUTTI_PROFILE", "0", "whether the statistics count cycles per primitive and channel",
           CHOICES("0", "1"))},
    {PATH, FIELD(trace),
     ABOUT("TUTTI_TRACE", NULL, "a file for a trace of all calls, which Perfetto opens",
           .shared = 1)},
    {CHOICE, FIELD(algorithm),
     ABOUT("TUTTI_ALGO", "auto", "forces an algorithm", algorithms, .shared = 1)},
    {CHOICE, FIELD(order),
     ABOUT("TUTTI_ORDER", "fixed", "whether float sums keep the order that gives the same bits",
           CHOICES("fixed", "any"), .shared = 1)},
    {CHOICE, FIELD(isa),
     ABOUT("TUTTI_ISA", "auto", "the instruction set for the host's arithmetic", isas)},
    {CHOICE, FIELD(gpu_path),
     ABOUT("TUTTI_GPU_PATH", "auto", "forces the path that GPU buffers take",
           CHOICES("auto", "staged", "host", "proxy"), .shared = 1)},
    {CHOICE, FIELD(transport),
     ABOUT("TUTTI_TRANSPORT", "auto", "how bytes move between ranks",
           CHOICES("auto", "shm", "tcp", "fabric"), .shared = 1)},
    {CHOICE, FIELD(network),
     ABOUT("TUTTI_NETWORK", "auto", "what links machines, while each keeps its shared memory",
           CHOICES("auto", "tcp", "fabric"), .shared = 1)},
    {READ_ELSEWHERE, 0,
     ABOUT("TUTTI_IFACE", NULL,
           "the network interfaces to use: names, prefixes and subnets, or ^ to exclude")},
    {INTEGER, FIELD(streams),
     ABOUT("TUTTI_STREAMS", "0", "the TCP connections to each peer; 0 lets Tutti choose")},
    {CHOICE, FIELD(tls),
     ABOUT("TUTTI_TLS", "0", "whether TCP links are encrypted", CHOICES("0", "1"), .shared = 1)},
    {READ_ELSEWHERE, 0,
     ABOUT("TUTTI_SECRET", NULL, "the job's secret, under torchrun and plain srun", .secret = 1)},
    {READ_ELSEWHERE, 0,
     ABOUT("TUTTI_MACHINE", NULL, "ranks with different names here never share memory")},
    {INTEGER, FIELD(rank), ABOUT("TUTTI_RANK", NULL, "this process's rank; tutti run sets it")},
    {INTEGER, FIELD(size), ABOUT("TUTTI_SIZE", NULL, "the number of ranks; tutti run sets it")},
    {READ_ELSEWHERE, 0, ABOUT("TUTTI_ID", NULL, "the job's id; tutti run sets it", .secret = 1)},
};

const tutti_setting *tutti_setting_info(int index)
{
    return (size_t)index < TT_COUNT_OF(table) ? &table[index].about : NULL;
}

const char *tt_algorithm_name(tt_algorithm algorithm)
{
    return algorithms[algorithm];
}

const char *tt_isa_name(tt_isa isa)
{
    return isas[isa];
}

/* Lower case, without spaces, dashes and underscores. False if it is too long. */
static bool squeeze(const char *text, char word[WORD_BYTES])
{
    size_t length = 0;
    for (; *text && length < WORD_BYTES - 1; text++)
        if (!isspace((unsigned char)*text) && *text != '-' && *text != '_')
            word[length++] = (char)(*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text);
    word[length] = '\0';
    return *text == '\0';
}

static const char *skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

static bool means(const char *given, const char *choice)
{
    static const char *const synonyms[][2] = {{"warning", "warn"}, {"true", "1"},  {"on", "1"},
                                              {"yes", "1"},        {"false", "0"}, {"off", "0"},
                                              {"no", "0"}};
    for (size_t i = 0; i < TT_COUNT_OF(synonyms); i++)
        if (strcmp(given, synonyms[i][0]) == 0 && strcmp(choice, synonyms[i][1]) == 0)
            return true;
    return strcmp(given, choice) == 0;
}

static tutti_status parse_choice(const setting *entry, const char *text, int64_t *value)
{
    char given[WORD_BYTES];
    bool fits = squeeze(text, given);
    char list[256] = "";
    for (int i = 0; entry->about.choices[i]; i++) {
        char choice[WORD_BYTES];
        squeeze(entry->about.choices[i], choice);
        if (fits && means(given, choice)) {
            *value = i;
            return TUTTI_OK;
        }
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "", entry->about.choices[i]);
    }
    return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s is \"%.100s\", but must be one of: %s",
                   entry->about.name, text, list);
}

static int64_t nanoseconds_per(const char *unit)
{
    static const struct {
        const char *name;
        int64_t nanoseconds;
    } units[] = {{"", TT_SECOND},
                 {"s", TT_SECOND},
                 {"sec", TT_SECOND},
                 {"second", TT_SECOND},
                 {"seconds", TT_SECOND},
                 {"ms", TT_MILLISECOND},
                 {"m", 60 * TT_SECOND},
                 {"min", 60 * TT_SECOND},
                 {"minute", 60 * TT_SECOND},
                 {"minutes", 60 * TT_SECOND},
                 {"h", 3600 * TT_SECOND},
                 {"hour", 3600 * TT_SECOND},
                 {"hours", 3600 * TT_SECOND}};
    char word[WORD_BYTES];
    squeeze(unit, word);
    for (size_t i = 0; i < TT_COUNT_OF(units); i++)
        if (strcmp(word, units[i].name) == 0)
            return units[i].nanoseconds;
    return 0;
}

static tutti_status parse_duration(const setting *entry, const char *text, int64_t *value)
{
    /* The program's locale may want a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return TT_FAIL_SYSTEM("cannot read %s", entry->about.name);
    char *unit;
    double number = strtod_l(text, &unit, plain);
    freelocale(plain);
    double nanoseconds = number * (double)nanoseconds_per(unit);
    if (unit == text || nanoseconds_per(unit) == 0 || !(nanoseconds >= 0) ||
        nanoseconds > (double)(MAX_SECONDS * TT_SECOND))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "%s is \"%.100s\", but must be a time such as 30, 2.5s, 500ms, 10min or 1h, "
                       "up to %lld seconds; 0 turns it off",
                       entry->about.name, text, (long long)MAX_SECONDS);
    *value = nanoseconds > 0 && nanoseconds < 1 ? 1 : (int64_t)nanoseconds;
    return TUTTI_OK;
}

static tutti_status parse_integer(const setting *entry, const char *text, int64_t *value)
{
    char *end;
    long long number = strtoll(text, &end, 10);
    if (end == text || *skip_spaces(end) || number < 0 || number > INT_MAX)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s is \"%.100s\", but must be a whole number from 0",
                       entry->about.name, text);
    *value = number;
    return TUTTI_OK;
}

static size_t edit_distance(const char *a, const char *b)
{
    size_t row[WORD_BYTES];
    size_t length = strlen(b);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replace = diagonal + (toupper((unsigned char)*a) != b[j - 1]);
            diagonal = row[j];
            row[j] = TT_MIN(replace, TT_MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static void warn_if_unknown(const char *name)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < TT_COUNT_OF(table); i++) {
        if (strcmp(name, table[i].about.name) == 0)
            return;
        /* TUTTI_ALGORITHM is nearer to TUTTI_ALGO than its five extra letters suggest. */
        bool extends = strncasecmp(name, table[i].about.name, strlen(table[i].about.name)) == 0;
        size_t distance = extends ? 1 : edit_distance(name, table[i].about.name);
        if (distance < least) {
            least = distance;
            nearest = table[i].about.name;
        }
    }
    tt_log(TT_LOG_WARN, -1, "%s is not a setting, and is ignored; the nearest is %s", name,
           nearest);
}

static void warn_about_unknown_variables(void)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    /* Relaxed: the flag guards no data. */
    if (atomic_flag_test_and_set_explicit(&warned, memory_order_relaxed))
        return;
    for (char **variable = environ; variable && *variable; variable++) {
        if (strncasecmp(*variable, "TUTTI_", strlen("TUTTI_")) != 0)
            continue;
        char name[WORD_BYTES];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*variable, "="), *variable);
        warn_if_unknown(name);
    }
}

static tutti_status read_one(const setting *entry, tt_settings *settings)
{
    if (entry->type == READ_ELSEWHERE)
        return TUTTI_OK;
    int64_t *value = (int64_t *)((char *)settings + entry->field);
    const char *text = getenv(entry->about.name);
    if (!text || !*skip_spaces(text))
        text = entry->about.initial;
    *value = entry->type == PATH ? text != NULL : -1;
    if (!text || entry->type == PATH)
        return TUTTI_OK;
    if (entry->type == CHOICE)
        return parse_choice(entry, text, value);
    return entry->type == DURATION ? parse_duration(entry, text, value)
                                   : parse_integer(entry, text, value);
}

tutti_status tt_settings_read(tt_settings *settings)
{
    for (size_t i = 0; i < TT_COUNT_OF(table); i++)
        TT_TRY(read_one(&table[i], settings));
    tt_log_set_level((tt_log_level)settings->log);
    warn_about_unknown_variables();
    return TUTTI_OK;
}

tutti_status tt_settings_compare(const tt_settings *a, int rank_a, const tt_settings *b, int rank_b)
{
    for (size_t i = 0; i < TT_COUNT_OF(table); i++) {
        const setting *entry = &table[i];
        if (!entry->about.shared)
            continue;
        int64_t value_a = *(const int64_t *)((const char *)a + entry->field);
        int64_t value_b = *(const int64_t *)((const char *)b + entry->field);
        if (value_a != value_b && entry->type == PATH)
            return TT_FAIL(TUTTI_ERR_MISMATCH,
                           "%s must be set on all ranks or on none: rank %d has it, but rank %d "
                           "does not",
                           entry->about.name, value_a ? rank_a : rank_b, value_a ? rank_b : rank_a);
        if (value_a != value_b)
            return TT_FAIL(TUTTI_ERR_MISMATCH,
                           "%s must be the same on all ranks: rank %d has %s, but rank %d has %s",
                           entry->about.name, rank_a, entry->about.choices[value_a], rank_b,
                           entry->about.choices[value_b]);
    }
    return TUTTI_OK;
}

bool tt_settings_are_valid(const tt_settings *settings)
{
    for (size_t i = 0; i < TT_COUNT_OF(table); i++) {
        if (!table[i].about.shared)
            continue;
        int64_t count = table[i].type == PATH ? 2 : 0;
        while (table[i].type == CHOICE && table[i].about.choices[count])
            count++;
        int64_t value = *(const int64_t *)((const char *)settings + table[i].field);
        if (value < 0 || value >= count)
            return false;
    }
    return true;
}
