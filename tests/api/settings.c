/* Settings as people type them. */
#include <sys/mman.h>

#include "support/common.h"

typedef struct {
    const char *name;
    const char *value;
    const char *advice; /* that the error must give; NULL if the value is fine */
} attempt;

static const attempt attempts[] = {
    {"TUTTI_ALGO", ""},
    {"TUTTI_ALGO", "Two-Shot"},
    {"TUTTI_ALGO", " one_shot "},
    {"TUTTI_ALGO", "HALVING DOUBLING"},
    {"TUTTI_ALGO", "tree", "double-tree"},
    {"TUTTI_ORDER", "ANY"},
    {"TUTTI_ORDER", "1", "fixed"},
    {"TUTTI_ISA", "Portable"},
    {"TUTTI_ISA", "sse", "avx2"},
    {"TUTTI_TRANSPORT", "SHM"},
    {"TUTTI_TRANSPORT", "%s%n", "%s%n"},
    {"TUTTI_LOG", "Warning"},
    {"TUTTI_LOG", "loud", "debug"},
    {"TUTTI_TIMEOUT", "0"},
    {"TUTTI_TIMEOUT", " 2.5 "},
    {"TUTTI_TIMEOUT", "500ms"},
    {"TUTTI_TIMEOUT", "10 min"},
    {"TUTTI_TIMEOUT", "1e3"},
    {"TUTTI_TIMEOUT", "-1", "seconds"},
    {"TUTTI_TIMEOUT", "2,5", "seconds"},
    {"TUTTI_TIMEOUT", "nan", "seconds"},
    {"TUTTI_TIMEOUT", "1e300", "seconds"},
    {"TUTTI_TIMEOUT", "off"},
    {"TUTTI_TIMEOUT", "3_600\r\n"},
    {"TUTTI_TIMEOUT", "on", "seconds"},
    {"TUTTI_WARN_AFTER", "Never"},
    {"TUTTI_LOG", "0"},
    {"TUTTI_LOG", "False"},
    {"TUTTI_STATS", "none"},
    {"TUTTI_TLS", "-1", "0, 1"},
    {"TUTTI_THREADS", "4"},
    {"TUTTI_THREADS", " Auto"},
    {"TUTTI_THREADS", "128"},
    {"TUTTI_THREADS", "-1", "whole number"},
    {"TUTTI_STREAMS", "9"},
    {"TUTTI_STREAMS", "auto"},
    {"TUTTI_STREAMS", "off"},
    {"TUTTI_STREAMS", "10", "from 0 to 9"},
    {"TUTTI_PEER_TIMEOUT", " No "},
    {"TUTTI_PEER_TIMEOUT", "30S"},
    {"TUTTI_PEER_TIMEOUT", "soon", "seconds"},
};

static void each_attempt(const rank_context *self)
{
    (void)self;
    for (const attempt *a = attempts; a < attempts + COUNT_OF(attempts); a++) {
        tutti_comm *comm = NULL;
        set_variable(a->name, a->value);
        tutti_status status = tutti_init(&comm, NULL);
        if (a->advice) {
            CHECK_REFUSED(status, TUTTI_ERR_ARGUMENT, a->name);
            CHECK_CONTAINS(tutti_last_error(), a->value);
            CHECK_CONTAINS(tutti_last_error(), a->advice);
        } else {
            CHECK_OK(status);
            check_usable(comm);
        }
        CHECK_OK(tutti_destroy(comm));
        set_variable(a->name, NULL);
    }
}

/* Returns what two inits write to a descriptor. */
static void capture(int descriptor, char *text, size_t capacity)
{
    int file = memfd_create("captured", 0);
    int original = dup(descriptor);
    CHECK(file >= 0 && original >= 0 && dup2(file, descriptor) >= 0);
    bool worked = true;
    for (int i = 0; i < 2; i++) {
        tutti_comm *comm = NULL;
        worked &= tutti_init(&comm, NULL) == TUTTI_OK && tutti_destroy(comm) == TUTTI_OK;
    }
    CHECK(fflush(NULL) == 0 && dup2(original, descriptor) >= 0 && worked);
    ssize_t length = pread(file, text, capacity - 1, 0);
    CHECK(length >= 0 && close(file) == 0 && close(original) == 0);
    text[length] = '\0';
}

static void unknown_variables_get_one_warning(const rank_context *self)
{
    const attempt *typo = self->argument;
    char text[4096];
    set_variable(typo->name, typo->value);
    capture(STDERR_FILENO, text, sizeof text);
    CHECK_CONTAINS(text, typo->name);
    CHECK_CONTAINS(strstr(text, typo->name) + 1, typo->advice);
    CHECK(strchr(text, '\n') == strrchr(text, '\n'));
}

static void quiet_by_default_and_never_on_stdout(const rank_context *self)
{
    (void)self;
    char text[4096];
    capture(STDERR_FILENO, text, sizeof text);
    CHECK(text[0] == '\0');
    set_variable("TUTTI_LOG", "debug");
    capture(STDOUT_FILENO, text, sizeof text);
    CHECK(text[0] == '\0');
}

static void run_alone(rank_body *body, const void *argument)
{
    ranks_run_with(&(rank_options){1, AS_PROCESSES, argument, .no_comm = true}, body);
}

int main(void)
{
    static const attempt typos[] = {
        {"TUTTI_TIMOUT", "5", "TUTTI_TIMEOUT"}, {"TUTTI_ALGORITHM", "ring", "TUTTI_ALGO"},
        {"TUTTI_TSL", "1", "TUTTI_TLS"},        {"TUTTI_PEER", "5", "TUTTI_PEER_TIMEOUT"},
        {"TUTTI_DEBUG", "info", "TUTTI_LOG"},   {"tutti_order", "any", "TUTTI_ORDER"}};
    CHECK(clearenv() == 0);
    run_alone(each_attempt, NULL);
    for (size_t i = 0; i < COUNT_OF(typos); i++)
        run_alone(unknown_variables_get_one_warning, &typos[i]);
    run_alone(quiet_by_default_and_never_on_stdout, NULL);
    return 0;
}
