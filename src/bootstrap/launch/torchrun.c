/* torchrun, and whatever else sets PyTorch's variables: Kubeflow, or a script. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "bootstrap/launch/launcher.h"

static tutti_status read_host(char host[TT_HOST_BYTES])
{
    const char *text = tt_variable("MASTER_ADDR");
    size_t length = strcspn(text, " \t\r\n");
    bool trailing_words = text[length + strspn(text + length, " \t\r\n")] != '\0';
    if (length >= TT_HOST_BYTES || trailing_words)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "MASTER_ADDR is \"%.100s\", but must be one host's name or address", text);
    int brackets = text[0] == '[' && text[length - 1] == ']';
    snprintf(host, TT_HOST_BYTES, "%.*s", (int)length - 2 * brackets, text + brackets);
    return TUTTI_OK;
}

static bool is_one_machine(const char *host, int size)
{
    if (tt_variable("LOCAL_WORLD_SIZE"))
        return tt_variable_hint("LOCAL_WORLD_SIZE") == size;
    /* Kubeflow may tell the master, and only the master, that it is "localhost". */
    return !tt_variable("KUBERNETES_SERVICE_HOST") &&
           (strcasecmp(host, "localhost") == 0 || strcmp(host, "127.0.0.1") == 0 ||
            strcmp(host, "::1") == 0);
}

/* The job's name leaves out TORCHELASTIC_RESTART_COUNT, which each machine counts for itself and
 * only for its own failures. A restart needs no new name, as it ends all earlier ranks first. */
static tutti_status read_address(tt_job_address *address)
{
    int port;
    TT_TRY(tt_variable_number("MASTER_PORT", 0, UINT16_MAX, &port));
    *address = (tt_job_address){.host_variable = "MASTER_ADDR"};
    const char *run = tt_variable("TORCHELASTIC_RUN_ID");
    snprintf(address->job, sizeof address->job, "torch %d %s", port, run ? run : "");
    return read_host(address->host);
}

static tutti_status read_job(const tt_launch *launch, tt_bootstrap_args *args)
{
    TT_TRY(tt_variable_rank_and_size("RANK", "WORLD_SIZE", args));
    tt_job_address address;
    TT_TRY(read_address(&address));
    address.starts_root = args->rank == 0;
    address.one_machine = is_one_machine(address.host, args->size);
    return tt_derive_network_handle(launch, &address, args);
}

tutti_status tt_torchrun_find_job(const tt_launch *launch, tt_job_location *location)
{
    tt_job_address address;
    TT_TRY(read_address(&address));
    tt_derive_job(launch, &address, location);
    return TUTTI_OK;
}

const tt_launcher tt_launcher_torchrun = {
    .name = "torchrun",
    .variables = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"},
    .set_by_programs = true,
    .rank = "RANK",
    .size = "WORLD_SIZE",
    .local_rank = "LOCAL_RANK",
    .read = read_job};

const tt_launcher tt_launcher_master_addr = {
    .name = "a launcher that sets MASTER_ADDR",
    .variables = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"},
    .set_by_programs = true,
    .rank = "RANK",
    .size = "WORLD_SIZE",
    .local_rank = "LOCAL_RANK",
    .read = read_job};
