/* The key file: its format, which every release must read, and how it is made. */
#include <dirent.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/key.h"
#include "support/check.h"

#define KEY "8c1f2a77d0e34b6f9a1b00ff12345678"
#define RACERS 16

static char home[] = "/tmp/tutti-key-XXXXXX";
static char path[PATH_MAX];

static bool same(tt_secret a, tt_secret b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

static tt_secret bound_to_key(void)
{
    tt_secret secret = {"a job"};
    CHECK_OK(tt_key_bind(&secret));
    return secret;
}

static tt_secret bound_to_text(const char *text)
{
    tt_secret user = tt_secret_from_text(text);
    return tt_secret_bind(&(tt_secret){"a job"}, &user);
}

static void save(const char *bytes, size_t count)
{
    FILE *file = fopen(path, "we");
    CHECK(file && fwrite(bytes, 1, count, file) == count && fclose(file) == 0);
    CHECK(chmod(path, 0600) == 0);
}

static void check_refused(const char *words)
{
    tt_secret secret = {"a job"};
    CHECK_STATUS(tt_key_bind(&secret), TUTTI_ERR_SYSTEM);
    CHECK_CONTAINS(tutti_last_error(), words);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_SECRET");
    CHECK(!strstr(tutti_last_error(), KEY) && same(secret, (tt_secret){"a job"}));
}

static int count_entries(const char *name)
{
    DIR *folder = opendir(name);
    CHECK(folder);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static void racers_get_one_key(void)
{
    tt_secret *got =
        mmap(NULL, RACERS * sizeof *got, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int gate[2];
    CHECK(got != MAP_FAILED && pipe(gate) == 0);
    for (int i = 0; i < RACERS; i++) {
        if (fork() != 0)
            continue;
        close(gate[1]);
        CHECK(read(gate[0], &(char){0}, 1) == 0);
        umask(0);
        got[i] = bound_to_key();
        _exit(0);
    }
    close(gate[1]);
    for (int i = 0, status; i < RACERS; i++)
        CHECK(wait(&status) > 0 && status == 0);

    char text[64];
    FILE *file = fopen(path, "re");
    CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    CHECK(strspn(text, "0123456789abcdef") == 32 && strcmp(text + 32, "\n") == 0);
    for (int i = 0; i < RACERS; i++)
        CHECK(same(got[i], bound_to_text(text)));
    struct stat facts;
    CHECK(stat(path, &facts) == 0 && (facts.st_mode & 0777) == 0600);
    CHECK(stat(".config/tutti", &facts) == 0 && (facts.st_mode & 0777) == 0700);
    CHECK(count_entries(".config/tutti") == 1);
}

static void copies_are_the_same_key(void)
{
    static const char *const copies[] = {KEY, KEY "\n", KEY "\r\n", "\n \t" KEY " \n\n",
                                         "\xef\xbb\xbf" KEY "\r\n"};
    for (size_t i = 0; i < TT_COUNT_OF(copies); i++) {
        save(copies[i], strlen(copies[i]));
        CHECK(same(bound_to_key(), bound_to_text(KEY)));
        CHECK(same(bound_to_key(), bound_to_text(copies[i])));
    }
    CHECK(!same(bound_to_key(), bound_to_text(KEY "0")));
    CHECK(chmod(path, 0400) == 0 && rename(path, "elsewhere") == 0);
    CHECK(symlink("../../elsewhere", path) == 0 && same(bound_to_key(), bound_to_text(KEY)));
    CHECK(unlink("elsewhere") == 0);
    check_refused("leads nowhere");
    CHECK(unlink(path) == 0);
}

static void bad_files_are_named(void)
{
    save("", 0);
    check_refused("is empty");
    CHECK_CONTAINS(tutti_last_error(), path);
    save(" \r\n", 3);
    check_refused("is empty");
    save(KEY "\n" KEY, 2 * strlen(KEY) + 1);
    check_refused("one line");
    save("\xff\xfez\0y\0", 6);
    check_refused("UTF-8");
    char long_line[2000];
    memset(long_line, 'a', sizeof long_line);
    save(long_line, sizeof long_line);
    check_refused("at most 1024");
    save(KEY, strlen(KEY));
    CHECK(chmod(path, 0640) == 0);
    check_refused("chmod 600");
    /* Root can read any file, and only root can give one away. */
    CHECK(chmod(path, 0) == 0);
    if (geteuid() != 0)
        check_refused("cannot read");
    else if (chown(path, 65534, 65534) == 0)
        check_refused("another user");
    CHECK(unlink(path) == 0 && mkfifo(path, 0600) == 0);
    check_refused("not a regular file");
}

static void its_place(void)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/deep/er/", home);
    CHECK(setenv("XDG_CONFIG_HOME", folder, 1) == 0);
    bound_to_key();
    CHECK(access("deep/er/tutti/key", R_OK) == 0);
    snprintf(folder, sizeof folder, "%s/absent", home);
    CHECK(setenv("XDG_CONFIG_HOME", "relative", 1) == 0 && setenv("HOME", folder, 1) == 0);
    check_refused("cannot make the key file");
    CHECK(access("absent", F_OK) != 0 && access("relative", F_OK) != 0);
    CHECK(unsetenv("HOME") == 0);
    check_refused("has no place");
}

static int remove_entry(const char *name, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(name);
}

int main(void)
{
    CHECK(mkdtemp(home) && chdir(home) == 0);
    CHECK(unsetenv("XDG_CONFIG_HOME") == 0 && setenv("HOME", home, 1) == 0);
    CHECK_OK(tt_key_path(path));
    CHECK_OK(tt_key_check(path));
    CHECK(access(".config", F_OK) != 0);
    racers_get_one_key();
    copies_are_the_same_key();
    bad_files_are_named();
    its_place();
    CHECK(nftw(home, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    return 0;
}
