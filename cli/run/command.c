#include <stdio.h>

#include "commands.h"
#include "common/fail.h"
#include "common/parse.h"
#include "run/job.h"

#define MAX_REPLACEMENTS 1000000

const char run_usage[] =
    "Usage: tutti run -n N [OPTION...] PROGRAM [ARGUMENT...]\n"
    "Starts N ranks of PROGRAM on this machine. They find each other with tutti_init,\n"
    "or by torchrun's variables, where LOCAL_RANK is the index of a GPU that exists.\n"
    "\n"
    "  -n, --ranks N  the number of ranks, from 1 to 1024\n"
    "  --nccl         put a program that uses NCCL on Tutti\n"
    "  --gloo         put a PyTorch program's Gloo groups on Tutti\n"
    "  --keep-going   leave the other ranks running when one fails\n"
    "  --replace N    the same, and start up to N new processes in place of ranks that\n"
    "                 fail; their tutti_init waits for the others to call tutti_grow\n"
    "  --no-bind      do not bind the ranks to cores\n"
    "  -h, --help     show this text\n"
    "\n"
    "Under another launcher, GLOO_DEVICE_TRANSPORT=tutti does what --gloo does.\n"
    "\n"
    "The exit status is the first failed rank's, or 128 plus its signal. With --keep-going it is\n"
    "also 0 if signals ended some ranks and all the others, at least one, exited with 0.\n"
    "A failure does not count once its replacement has been admitted.\n";

/* Those after --help are what users of mpirun and torchrun type. */
static const struct option known[] = {{"ranks", required_argument, NULL, 'n'},
                                      {"nccl", no_argument, NULL, 'c'},
                                      {"gloo", no_argument, NULL, 'g'},
                                      {"keep-going", no_argument, NULL, 'k'},
                                      {"replace", required_argument, NULL, 'r'},
                                      {"no-bind", no_argument, NULL, 'u'},
                                      {"help", no_argument, NULL, 'h'},
                                      {"np", required_argument, NULL, 'n'},
                                      {"nproc-per-node", required_argument, NULL, 'n'},
                                      {"hosts", optional_argument, NULL, 'm'},
                                      {"host", optional_argument, NULL, 'm'},
                                      {"hostfile", optional_argument, NULL, 'm'},
                                      {"nnodes", optional_argument, NULL, 'm'},
                                      {0}};

int run_command(int argc, char **argv)
{
    job_spec job = {.bind = true};
    for (int option; (option = next_option(argc, argv, "n:h", known)) != -1;) {
        switch (option) {
        case 'n':
            job.ranks = parse_ranks(argc, argv);
            break;
        case 'c':
            job.nccl = true;
            break;
        case 'g':
            job.gloo = true;
            break;
        case 'k':
            job.keep_going = true;
            break;
        case 'r':
            job.replacements = parse_integer("--replace", optarg, 0, MAX_REPLACEMENTS);
            job.keep_going = true;
            break;
        case 'u':
            job.bind = false;
            break;
        case 'm':
            FAIL_USAGE("tutti run serves this machine only; for several, start the same program "
                       "with mpirun, srun or torchrun");
        default:
            fputs(run_usage, stdout);
            return 0;
        }
    }
    if (job.ranks == 0)
        FAIL_USAGE("give the number of ranks before the program, as in: tutti run -n 4 ./train");
    if (optind == argc)
        FAIL_USAGE("give a program to run, as in: tutti run -n %d ./train", job.ranks);
    job.command = argv + optind;
    return job_run(&job);
}
