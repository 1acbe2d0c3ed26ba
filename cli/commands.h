/* Each command takes the arguments from its own name on, and returns the exit status. Its usage is
 * also its section of the man page: see help/manual.c for the layout that this expects. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

typedef struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *usage;
    const char *summary;
} subcommand;

/* It ends with a NULL name. */
extern const subcommand commands[];

/* Ends the program if there is none of that name. */
const subcommand *command_named(const char *name);

int run_command(int argc, char **argv);
extern const char run_usage[];

int bench_command(int argc, char **argv);
extern const char bench_usage[];

int plan_command(int argc, char **argv);
extern const char plan_usage[];

int status_command(int argc, char **argv);
extern const char status_usage[];

int doctor_command(int argc, char **argv);
extern const char doctor_usage[];

int help_command(int argc, char **argv);
extern const char help_usage[];

#endif
