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
#include "base/text.h"

#define WORD_BYTES 64
#define MAX_SECONDS INT64_C(1000000000)
#define PREFIX "TUTTI_"
#define DEFAULT_TRACE "tutti-trace.json"

typedef enum { CHOICE, DURATION, INTEGER, STREAMS, THREADS, PATH, READ_ELSEWHERE } setting_type;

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
    "auto",     "one-shot", "two-shot",      "halving-doubling", "ring",      "double-tree",
    "binomial", "bruck",    "node-one-shot", "node-two-shot",    "node-tree", NULL};

static const char *const isas[] = {"auto", "portable", "avx2", "avx512", "zen5", "neon", NULL};

static const char *const p2p_levels[] = {"auto", "off", "nvl", "pix", "pxb", "phb", "sys", NULL};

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
     ABOUT("TUTTI_TRACE", NULL,
           "a file for a trace of all calls, which Perfetto opens; 1 is " DEFAULT_TRACE,
           .shared = 1)},
    {CHOICE, FIELD(algorithm),
     ABOUT("TUTTI_ALGO", "auto", "forces an algorithm", algorithms, .shared = 1)},
    {CHOICE, FIELD(order),
     ABOUT("TUTTI_ORDER", "fixed", "whether float sums keep the order that gives the same bits",
           CHOICES("fixed", "any"), .shared = 1)},
    {CHOICE, FIELD(isa),
     ABOUT("TUTTI_ISA", "auto", "the instruction set for the host's arithmetic", isas)},
    {THREADS, FIELD(threads),
     ABOUT("TUTTI_THREADS", "0",
           "the most threads that a rank spreads a long host call over; 0 lets Tutti choose")},
    {CHOICE, FIELD(gpu_path),
     ABOUT("TUTTI_GPU_PATH", "auto", "forces the path that GPU buffers take",
           CHOICES("auto", "staged", "host", "proxy"), .shared = 1)},
    {CHOICE, FIELD(p2p_level),
     ABOUT("TUTTI_P2P_LEVEL", "auto", "how far apart GPUs may be and use each other's memory",
           p2p_levels)},
    {CHOICE, FIELD(gdr_level),
     ABOUT("TUTTI_GDR_LEVEL", "auto", "how far a NIC may be from a GPU and use its memory",
           p2p_levels)},
    {CHOICE, FIELD(transport),
     ABOUT("TUTTI_TRANSPORT", "auto", "how bytes move between ranks",
           CHOICES("auto", "shm", "tcp", "fabric"), .shared = 1)},
    {CHOICE, FIELD(network),
     ABOUT("TUTTI_NETWORK", "auto", "what links machines, while each keeps its shared memory",
           CHOICES("auto", "tcp", "fabric"), .shared = 1)},
    {READ_ELSEWHERE, 0,
     ABOUT("TUTTI_IFACE", NULL,
           "the network interfaces to use: names, prefixes and subnets, or ^ to exclude")},
    {READ_ELSEWHERE, 0,
     ABOUT("TUTTI_HCA", NULL,
           "the RDMA devices to use: prefixes with an optional :port, or ^ to exclude")},
    {STREAMS, FIELD(streams),
     ABOUT("TUTTI_STREAMS", "0", "the TCP connections to each peer, up to 9; 0 lets Tutti choose")},
    {CHOICE, FIELD(tls),
     ABOUT("TUTTI_TLS", "0", "whether TCP links are encrypted", CHOICES("0", "1"), .shared = 1)},
    {READ_ELSEWHERE, 0,
     ABOUT("TUTTI_SECRET", NULL, "a secret for all ranks, in place of the user's key",
           .secret = 1)},
    {READ_ELSEWHERE, 0,
     ABOUT("TUTTI_MACHINE", NULL, "ranks with different names here never share memory")},
    {CHOICE, FIELD(join),
     ABOUT("TUTTI_JOIN", "0", "whether tutti_init joins a running job, as tutti_join does",
           CHOICES("0", "1"))},
    {READ_ELSEWHERE, 0,
     ABOUT("TUTTI_JOIN_HOSTS", NULL, "machines of the running job that a newcomer calls")},
    {INTEGER, FIELD(rank), ABOUT("TUTTI_RANK", NULL, "this process's rank; tutti run sets it")},
    {INTEGER, FIELD(size), ABOUT("TUTTI_SIZE", NULL, "the number of ranks; tutti run sets it")},
    {READ_ELSEWHERE, 0, ABOUT("TUTTI_ID", NULL, "the job's id; tutti run sets it", .secret = 1)},
    {READ_ELSEWHERE, 0,
     ABOUT("TUTTI_EVENTS", NULL, "a file that tells which ranks have ended; tutti run sets it")},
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

const char *tt_p2p_level_name(tt_p2p_level level)
{
    return p2p_levels[level];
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

static const char *usual_spelling(const char *word)
{
    static const char *const synonyms[][2] = {
        {"warning", "warn"}, {"true", "1"}, {"on", "1"}, {"yes", "1"},  {"enabled", "1"},
        {"false", "0"},      {"off", "0"},  {"no", "0"}, {"none", "0"}, {"disabled", "0"}};
    for (size_t i = 0; i < TT_COUNT_OF(synonyms); i++)
        if (strcmp(word, synonyms[i][0]) == 0)
            return synonyms[i][1];
    return word;
}

static bool is_word(const char *text, const char *choice)
{
    text = tt_skip_spaces(text);
    if (text[0] == '-' && isdigit((unsigned char)text[1]))
        return false; /* that dash is a sign */
    char given[WORD_BYTES];
    char wanted[WORD_BYTES];
    return squeeze(text, given) && squeeze(choice, wanted) &&
           strcmp(usual_spelling(given), usual_spelling(wanted)) == 0;
}

static tutti_status parse_choice(const setting *entry, const char *text, int64_t *value)
{
    char list[256];
    tt_text choices = tt_text_start(list, sizeof list);
    for (int i = 0; entry->about.choices[i]; i++) {
        if (is_word(text, entry->about.choices[i])) {
            *value = i;
            return TUTTI_OK;
        }
        tt_text_add(&choices, "%s%s", i ? ", " : "", entry->about.choices[i]);
    }
    return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s is \"%.100s\", but must be one of: %s",
                   entry->about.name, text, list);
}

static int64_t nanoseconds_per(const char *unit)
{
    static const struct {
        const char *name;
        int64_t nanoseconds;
    } units[] = {{"", TT_SECOND},          {"s", TT_SECOND},           {"sec", TT_SECOND},
                 {"secs", TT_SECOND},      {"second", TT_SECOND},      {"seconds", TT_SECOND},
                 {"ms", TT_MILLISECOND},   {"m", 60 * TT_SECOND},      {"min", 60 * TT_SECOND},
                 {"mins", 60 * TT_SECOND}, {"minute", 60 * TT_SECOND}, {"minutes", 60 * TT_SECOND},
                 {"h", 3600 * TT_SECOND},  {"hour", 3600 * TT_SECOND}, {"hours", 3600 * TT_SECOND}};
    char word[WORD_BYTES];
    squeeze(unit, word);
    for (size_t i = 0; i < TT_COUNT_OF(units); i++)
        if (strcmp(word, units[i].name) == 0)
            return units[i].nanoseconds;
    return 0;
}

/* "3_600" becomes "3600". Text that does not fit becomes "", which is no number. */
static void drop_underscores(const char *text, char number[WORD_BYTES])
{
    size_t length = 0;
    for (text = tt_skip_spaces(text); *text && length < WORD_BYTES - 1; text++)
        if (*text != '_')
            number[length++] = *text;
    number[*tt_skip_spaces(text) ? 0 : length] = '\0';
}

static tutti_status parse_duration(const setting *entry, const char *text, int64_t *value)
{
    char digits[WORD_BYTES];
    drop_underscores(is_word(text, "0") || is_word(text, "never") ? "0" : text, digits);
    /* The program's locale may want a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return TT_FAIL_SYSTEM("cannot read %s", entry->about.name);
    char *unit;
    double number = strtod_l(digits, &unit, plain);
    freelocale(plain);
    double nanoseconds = number * (double)nanoseconds_per(unit);
    if (unit == digits || nanoseconds_per(unit) == 0 || !(nanoseconds >= 0) ||
        nanoseconds > (double)(MAX_SECONDS * TT_SECOND))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "%s is \"%.100s\", but must be a time such as 30, 2.5s, 500ms, 10min or 1h, "
                       "up to %lld seconds; 0 turns it off",
                       entry->about.name, text, (long long)MAX_SECONDS);
    *value = nanoseconds > 0 && nanoseconds < 1 ? 1 : (int64_t)nanoseconds;
    return TUTTI_OK;
}

static tutti_status parse_integer(const setting *entry, const char *text, int most, int64_t *value)
{
    char digits[WORD_BYTES];
    drop_underscores(text, digits);
    int number;
    if (!tt_parse_int(digits, 0, most, &number))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "%s is \"%.100s\", but must be a whole number from 0 to %d",
                       entry->about.name, text, most);
    *value = number;
    return TUTTI_OK;
}

/* Two neighbouring letters that are swapped count as one edit. */
static size_t edit_distance(const char *a, const char *b)
{
    unsigned char cost[WORD_BYTES][WORD_BYTES];
    size_t rows = strlen(a);
    size_t columns = strlen(b);
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t least = TT_MAX(i, j);
            if (i > 0 && j > 0)
                least = TT_MIN(cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]),
                               TT_MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                least = TT_MIN(least, cost[i - 2][j - 2] + 1U);
            cost[i][j] = (unsigned char)least;
        }
    }
    return cost[rows][columns];
}

static size_t name_distance(const char *typed, const char *name)
{
    char a[WORD_BYTES];
    char b[WORD_BYTES];
    squeeze(typed + strlen(PREFIX), a);
    squeeze(name + strlen(PREFIX), b);
    /* ALGORITHM is nearer to ALGO, and PEER to PEER_TIMEOUT, than their lengths suggest. */
    bool extends = strncmp(a, b, TT_MIN(strlen(a), strlen(b))) == 0;
    size_t distance = 2 * edit_distance(a, b);
    return extends ? TT_MIN(distance, 3) : distance;
}

static const char *nearest_setting(const char *name)
{
    static const char *const nccl_names[][2] = {{"TUTTI_DEBUG", "TUTTI_LOG"},
                                                {"TUTTI_SOCKET_IFNAME", "TUTTI_IFACE"},
                                                {"TUTTI_IB_HCA", "TUTTI_HCA"},
                                                {"TUTTI_HOSTID", "TUTTI_MACHINE"}};
    for (size_t i = 0; i < TT_COUNT_OF(nccl_names); i++)
        if (strcasecmp(name, nccl_names[i][0]) == 0)
            return nccl_names[i][1];
    const char *nearest = table[0].about.name;
    for (size_t i = 1; i < TT_COUNT_OF(table); i++)
        if (name_distance(name, table[i].about.name) < name_distance(name, nearest))
            nearest = table[i].about.name;
    return nearest;
}

static void warn_about_unknown_variables(void)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    /* Relaxed: the flag guards no data. */
    if (atomic_flag_test_and_set_explicit(&warned, memory_order_relaxed))
        return;
    for (char **variable = environ; variable && *variable; variable++) {
        if (strncasecmp(*variable, PREFIX, strlen(PREFIX)) != 0)
            continue;
        char name[WORD_BYTES];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*variable, "="), *variable);
        const char *nearest = nearest_setting(name);
        if (strcmp(name, nearest) != 0)
            tt_log(TT_LOG_WARN, -1, "%s is not a setting, and is ignored; the nearest is %s", name,
                   nearest);
    }
}

static tutti_status read_one(const setting *entry, tt_settings *settings)
{
    if (entry->type == READ_ELSEWHERE)
        return TUTTI_OK;
    int64_t *value = (int64_t *)((char *)settings + entry->field);
    const char *text = getenv(entry->about.name);
    if (!text || !*tt_skip_spaces(text))
        text = entry->about.initial;
    *value = entry->type == PATH ? text && !is_word(text, "0") : -1;
    if (!text || entry->type == PATH)
        return TUTTI_OK;
    if (entry->type == CHOICE)
        return parse_choice(entry, text, value);
    if (entry->type == DURATION)
        return parse_duration(entry, text, value);
    if (entry->type == INTEGER)
        return parse_integer(entry, text, INT_MAX, value);
    bool automatic = is_word(text, "0") || is_word(text, "auto");
    return parse_integer(entry, automatic ? "0" : text,
                         entry->type == STREAMS ? TT_MAX_STREAMS : INT_MAX, value);
}

char *tt_settings_trace_path(void)
{
    const char *text = getenv("TUTTI_TRACE");
    text = tt_skip_spaces(text ? text : "");
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    return is_word(text, "1") ? strdup(DEFAULT_TRACE) : strndup(text, length);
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
