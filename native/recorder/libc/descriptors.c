/* Opening, closing and duplicating descriptors, and listing folders. */
#include "recorder.h"
#include <dirent.h>

#define WATCH_OPEN(folder, forwarded)                \
    WATCH(recorder_begin(), forwarded, result >= 0, \
          recorder_path(POSIX, folder, path, flags, result, start))

int open(const char *path, int flags, ...) {
    mode_t mode = MODE_AFTER(flags);
    return WATCH_OPEN(AT_FDCWD, ONCE_STARTED(NEXT(open)(path, flags, mode), SYS_openat, AT_FDCWD,
                                             path, flags, mode));
}

int openat(int folder, const char *path, int flags, ...) {
    mode_t mode = MODE_AFTER(flags);
    return WATCH_OPEN(folder, NEXT(openat)(folder, path, flags, mode));
}

int __open_2(const char *path, int flags) { return open(path, flags, 0); }
int __openat_2(int folder, const char *path, int flags) { return openat(folder, path, flags, 0); }
int creat(const char *path, mode_t mode) { return open(path, O_WRONLY | O_CREAT | O_TRUNC, mode); }

int close(int fd) { return WATCH_CLOSE(POSIX, fd, ONCE_STARTED(NEXT(close)(fd), SYS_close, fd)); }

/* An old glibc lacks these two, and a program that looks for them then finds ours. */
int close_range(unsigned first, unsigned last, int flags) {
    if (!(flags & CLOSE_RANGE_ONLY_CLOEXEC)) recorder_forget(first, last);
    return syscall(SYS_CLOSE_RANGE, first, last, flags);
}

void closefrom(int first) {
    if (close_range(first < 0 ? 0 : first, INT32_MAX, 0) == 0) return;
    for (long fd = sysconf(_SC_OPEN_MAX); fd >= first; fd--) close(fd);
}

static int duplicated(int fd, int new, uint64_t start) {
    int saved = errno;
    if (new >= 0 && new != fd) recorder_duplicated(fd, new, start);
    errno = saved;
    return new;
}

#define WATCH_DUPLICATE(forwarded)              \
    ({                                          \
        uint64_t start = recorder_begin_on(fd); \
        duplicated(fd, forwarded, start);       \
    })

int dup(int fd) { return WATCH_DUPLICATE(NEXT(dup)(fd)); }
int dup2(int fd, int new) { return WATCH_DUPLICATE(NEXT(dup2)(fd, new)); }
int dup3(int fd, int new, int flags) { return WATCH_DUPLICATE(NEXT(dup3)(fd, new, flags)); }

DIR *opendir(const char *path) {
    return WATCH(recorder_begin(), NEXT(opendir)(path), result,
                 recorder_path(LISTING, AT_FDCWD, path, 0, dirfd(result), start));
}

DIR *fdopendir(int fd) {
    return WATCH(recorder_begin(), NEXT(fdopendir)(fd), result,
                 recorder_path(LISTING, fd, ".", 0, fd, start));
}

struct dirent *readdir(DIR *folder) {
    return WATCH(recorder_begin(), NEXT(readdir)(folder), recorder_was_slow(start),
                 recorder_listed(dirfd(folder), start));
}

/* glibc closes the descriptor without our knowing. */
int closedir(DIR *folder) {
    DIR *volatile given = folder; /* It may be null, whatever the header declares. */
    if (given) recorder_closing(POSIX, dirfd(folder));
    return NEXT(closedir)(folder);
}

ALIAS(open64, open);
ALIAS(openat64, openat);
ALIAS(__open64_2, __open_2);
ALIAS(__openat64_2, __openat_2);
ALIAS(creat64, creat);
ALIAS(readdir64, readdir);
