/* tutti doctor on one machine, and the query behind it. */
#include "cli/shell.h"

/* The expression is Python's, and `report` is the command's JSON. */
static void check_json(int status, const char *command, const char *expression)
{
    shell(status, "%s --json >report", command);
    shell(0,
          "python3 -c 'import json, os; report = json.load(open(\"report\")); assert %s, report'",
          expression);
}

static void a_healthy_machine(void)
{
    const char *text = shell(0, "ulimit -n 321; TUTTI_SECRET=hush TUTTI_ORDER=any tutti doctor");
    CHECK_CONTAINS(text, "portable");
    CHECK_CONTAINS(text, "127.0.0.1");
    CHECK(number_after(text, "open_files") == 321);
    CHECK(strstr(text, "TUTTI_ORDER") && strstr(text, "TUTTI_SECRET") && !strstr(text, "hush"));
    CHECK(occurrences(text, " ok ") >= 3 && !strstr(text, "problem"));
}

static void problems_are_named(void)
{
    shell_expect(1, "selects no interface", "TUTTI_IFACE=nothing tutti doctor");
    shell_expect(1, "the shm test failed", "ulimit -f 8; tutti doctor");
    check_json(
        1, "TUTTI_ALGO=\"$(printf 'a\"\\\\\\n\\303\\251\\377')\" tutti doctor",
        "{\"name\": \"TUTTI_ALGO\", \"value\": \"a\\\"\\\\\\n\\xe9\\ufffd\"} in "
        "report[\"settings\"] and \"must be one of\" in report[\"findings\"][-1][\"message\"]");
    shell_expect(2, "unexpected \"now\"", "tutti doctor now");
}

static void the_secret_in_use(void)
{
    check_json(0, "TUTTI_SECRET=hush tutti doctor",
               "[row[\"source\"] for row in report[\"secret\"]] == [\"TUTTI_SECRET\"]");
    const char *doctor = "TUTTI_SECRET= XDG_CONFIG_HOME=\"$PWD\" tutti doctor";
    check_json(0, doctor,
               "list(report[\"secret\"][0].values())[:3] == [\"key\", os.getcwd() + "
               "\"/tutti/key\", \"made on first need\"] and not os.path.exists(\"tutti\")");
    const char *text = shell(0, "mkdir tutti; (umask 77; echo hush >tutti/key); %s", doctor);
    CHECK(strstr(text, "ready") && !strstr(text, "hush"));
    CHECK_CONTAINS(shell(0, "chmod 644 tutti/key; %s; rm -r tutti", doctor), "chmod 600");
}

static void gpus_that_cannot_be_used(void)
{
    check_json(0, "LD_LIBRARY_PATH=\"$BUILD/tests/doctor/driver\" tutti run -n 2 tutti doctor",
               "[list(gpu.values()) for gpu in report[\"gpus\"][1:]] == ["
               "[1, \"Model 11\", \"0000:11:00.0\", 11264, \"8.1\", \"12.8\", \"0\"],"
               "[2, \"Model 12\", \"0000:12:00.0\", 12288, \"8.2\", \"12.8\", \"\"]]");
    shell(0, "grep warning report | grep 'not all GPUs' && "
             "grep warning report | grep -E 'GPU buffers cannot|has no GPU kernels'");
}

static void every_link_is_measured(void)
{
    check_json(0, "tutti run -n 3 tutti doctor",
               "sorted((link[\"from\"], link[\"to\"], link[\"transport\"]) for link in "
               "report[\"links\"] if link[\"gbit_s\"] > 0) == "
               "[(a, b, \"shm\") for a in range(3) for b in range(3) if a != b]");
}

static void count(void *total, const char *name, const char *detail)
{
    CHECK(*name && detail);
    ++*(int *)total;
}

static void the_query_checks_its_arguments(void)
{
    int total = 0;
    CHECK_STATUS(tutti_inventory(TUTTI_RESOURCE_INTERFACES, NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_inventory((tutti_resource)99, count, &total), TUTTI_ERR_ARGUMENT);
    CHECK(total == 0);
    CHECK_OK(tutti_inventory(TUTTI_RESOURCE_INSTRUCTIONS, count, &total));
    CHECK(total > 0);
}

int main(void)
{
    the_query_checks_its_arguments();
    a_healthy_machine();
    problems_are_named();
    the_secret_in_use();
    gpus_that_cannot_be_used();
    every_link_is_measured();
    return 0;
}
