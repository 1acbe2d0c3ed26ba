#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "common/fail.h"
#include "common/parse.h"
#include "help/help.h"

const subcommand commands[] = {
    {"run", run_command, run_usage, "start a program's ranks on this machine"},
    {"bench", bench_command, bench_usage, "time a collective over a range of sizes"},
    {"plan", plan_command, plan_usage, "show the algorithm that a job would choose, and why"},
    {"status", status_command, status_usage, "show what the ranks of your running jobs are doing"},
    {"doctor", doctor_command, doctor_usage, "check this machine, or the links of a job"},
    {"help", help_command, help_usage, "show this text, or a command's options"},
    {0},
};

static const char *command_name(int index)
{
    return commands[index].name;
}

/* Dashes are ignored, so --help names a command too. */
const subcommand *command_named(const char *name)
{
    return &commands[parse_choice("the command", name, command_name)];
}

static int dispatch(int argc, char **argv)
{
    if (strcasecmp(argv[0], "-v") == 0 ||
        strcasecmp(argv[0] + strspn(argv[0], "-"), "version") == 0) {
        printf("tutti %s\n", help_version());
        return 0;
    }
    return command_named(strcmp(argv[0], "-h") == 0 ? "help" : argv[0])->run(argc, argv);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        help_list_commands(stderr);
        return EXIT_USAGE;
    }
    int status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        FAIL_RUN("cannot write the output: %s", strerror(errno));
    return status;
}
