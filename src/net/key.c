#include "net/key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/system.h"

#define MAX_KEY_BYTES 1024
#define REMEDY "or set TUTTI_SECRET to one long random text on all ranks"

/* The XDG Base Directory Specification says to ignore a relative path. */
static const char *folder_from(const char *variable)
{
    const char *folder = getenv(variable);
    return folder && folder[0] == '/' ? folder : NULL;
}

tutti_status tt_key_path(char path[PATH_MAX])
{
    const char *config = folder_from("XDG_CONFIG_HOME");
    const char *home = folder_from("HOME");
    if (!config && !home)
        return TT_FAIL(TUTTI_ERR_SYSTEM, "this user's key has no place, as neither XDG_CONFIG_HOME "
                                         "nor HOME names a folder; set one, " REMEDY);
    int length = snprintf(path, PATH_MAX, "%s%s/tutti/key", config ? config : home,
                          config ? "" : "/.config");
    if (length >= PATH_MAX)
        return TT_FAIL(TUTTI_ERR_SYSTEM,
                       "this user's key has no place, as %s is too long; shorten it, " REMEDY,
                       config ? "XDG_CONFIG_HOME" : "HOME");
    return TUTTI_OK;
}

static tutti_status fail_to(const char *verb, const char *path)
{
    tt_error_set_system("cannot %s the key file %s", verb, path);
    return TT_FAIL(TUTTI_ERR_SYSTEM, "%s; mend that, " REMEDY, tutti_last_error());
}

static tutti_status refuse(const char *path, const char *fault_and_remedy)
{
    return TT_FAIL(TUTTI_ERR_SYSTEM, "the key file %s %s, " REMEDY, path, fault_and_remedy);
}

static tutti_status check_access(int file, const char *path)
{
    struct stat info;
    if (fstat(file, &info) != 0)
        return fail_to("read", path);
    if (!S_ISREG(info.st_mode))
        return refuse(path, "is not a regular file; remove it");
    if (info.st_uid != geteuid())
        return refuse(path, "belongs to another user; replace it with one of your own");
    if (info.st_mode & (S_IRWXG | S_IRWXO))
        return refuse(path, "is open to other users; run chmod 600 on it");
    return TUTTI_OK;
}

static tutti_status read_text(int file, const char *path, tt_secret *key)
{
    char text[MAX_KEY_BYTES + 2];
    size_t length = 0;
    for (ssize_t got = 1; got != 0 && length <= MAX_KEY_BYTES; length += (size_t)TT_MAX(got, 0))
        if ((got = read(file, text + length, MAX_KEY_BYTES + 1 - length)) < 0 && errno != EINTR)
            return fail_to("read", path);
    text[length] = '\0';
    const char *line = text;
    size_t line_length = tt_secret_trim(&line);
    if (length > MAX_KEY_BYTES || strlen(text) != length || strcspn(line, "\r\n") < line_length)
        return refuse(path, "must be one line of ASCII or UTF-8 text, of at most 1024 bytes; copy "
                            "it again");
    if (line_length == 0)
        return refuse(path, "is empty; copy it again, delete it to get a new one");
    *key = tt_secret_from_text(text);
    return TUTTI_OK;
}

static tutti_status read_key(const char *path, bool *exists, tt_secret *key)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for ever. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    *exists = file >= 0 || errno != ENOENT;
    if (file < 0)
        return *exists ? fail_to("read", path) : TUTTI_OK;
    tutti_status status = check_access(file, path);
    if (status == TUTTI_OK)
        status = read_text(file, path, key);
    close(file);
    return status;
}

tutti_status tt_key_check(const char *path)
{
    bool exists;
    return read_key(path, &exists, &(tt_secret){{0}});
}

/* Makes the folders that lead to `path`. A missing home folder is not created. */
static bool make_folders(const char *path)
{
    char folder[PATH_MAX];
    const char *home = folder_from("XDG_CONFIG_HOME") ? NULL : folder_from("HOME");
    for (const char *end = path + (home ? strlen(home) : 0); (end = strchr(end + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(end - path), path);
        if (access(folder, F_OK) != 0 && mkdir(folder, S_IRWXU) != 0 && errno != EEXIST)
            return false;
    }
    return true;
}

static bool write_text(int file, const tt_secret *random)
{
    char text[2 * sizeof random->bytes + 1];
    for (size_t i = 0; i < sizeof random->bytes; i++)
        snprintf(text + 2 * i, 3, "%02x", random->bytes[i]);
    text[sizeof text - 1] = '\n';
    if (!tt_file_may_reach(sizeof text))
        return false;
    errno = ENOSPC; /* a short write sets none */
    return write(file, text, sizeof text) == sizeof text && fsync(file) == 0;
}

/* Gives a complete file its name, unless that is taken. link is atomic on NFS too, and renameat2
 * serves file systems that have no hard links. */
static bool publish(const char *temporary, const char *path)
{
    return link(temporary, path) == 0 || errno == EEXIST ||
           renameat2(AT_FDCWD, temporary, AT_FDCWD, path, RENAME_NOREPLACE) == 0 || errno == EEXIST;
}

/* Ranks may race to make it, so the file may end up with another rank's key. */
static tutti_status make_key(const char *path)
{
    tt_secret random;
    TT_TRY(tt_secret_random(&random));
    char temporary[PATH_MAX + sizeof ".XXXXXX"];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    int file = make_folders(path) ? mkostemp(temporary, O_CLOEXEC) : -1;
    if (file < 0)
        return fail_to("make", path);
    tutti_status status = write_text(file, &random) ? TUTTI_OK : fail_to("make", path);
    close(file);
    if (status == TUTTI_OK && !publish(temporary, path))
        status = fail_to("make", path);
    unlink(temporary);
    return status;
}

tutti_status tt_key_bind(tt_secret *secret)
{
    char path[PATH_MAX];
    TT_TRY(tt_key_path(path));
    bool exists;
    tt_secret key;
    TT_TRY(read_key(path, &exists, &key));
    if (!exists) {
        TT_TRY(make_key(path));
        TT_TRY(read_key(path, &exists, &key));
    }
    if (!exists)
        return refuse(path, "is a link that leads nowhere; remove it");
    tt_log(TT_LOG_INFO, -1, "proving the key in %s", path);
    *secret = tt_secret_bind(secret, &key);
    return TUTTI_OK;
}
