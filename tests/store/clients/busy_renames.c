/* Preloaded, this stands in for BeeGFS: no open file can move to another folder, and no file can be
 * linked there. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool changes_folder(const char *from, const char *to) {
    size_t length = strrchr(from, '/') - from + 1;
    return strncmp(from, to, length) != 0 || strchr(to + length, '/');
}

static bool is_open_file(const char *path) {
    struct stat wanted, found;
    glob_t links;
    bool is_open = false;
    if (lstat(path, &wanted) || !S_ISREG(wanted.st_mode) || glob("/proc/*/fd/*", 0, NULL, &links))
        return false;
    for (size_t at = 0; at < links.gl_pathc; at++)
        is_open |= !stat(links.gl_pathv[at], &found) && found.st_dev == wanted.st_dev &&
                   found.st_ino == wanted.st_ino;
    globfree(&links);
    return is_open;
}

int rename(const char *from, const char *to) {
    if (changes_folder(from, to) && is_open_file(from))
        return errno = EBUSY, -1;
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int link(const char *from, const char *to) {
    if (changes_folder(from, to))
        return errno = EPERM, -1;
    return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}
