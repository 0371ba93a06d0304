/* stat and its kin. Like Darshan, this counts them for regular files only. */
#include "recorder.h"

/* Headers of different ages declare these differently, or not at all. */
int stat_at(int folder, const char *path, struct stat *out, int flags) __asm__("fstatat");
int stat_path(const char *path, struct stat *out) __asm__("stat");
int stat_link(const char *path, struct stat *out) __asm__("lstat");
int stat_open(int fd, struct stat *out) __asm__("fstat");
int stat_extended(int, const char *, int, unsigned, void *) __asm__("statx");

/* Where struct statx has the file's mode. */
enum { STATX_MODE_AT = 28 };

/* Before 2.33, glibc exports neither of these two. */
#define NEXT_IF_EXPORTED(function, name) (has_started ? NEXT_NAMED(function, name, NULL) : NULL)

static int forward_at(int folder, const char *path, struct stat *out, int flags) {
    __auto_type next = NEXT_IF_EXPORTED(stat_at, "fstatat");
    return next ? next(folder, path, out, flags) : syscall(SYS_newfstatat, folder, path, out, flags);
}

static int forward_open(int fd, struct stat *out) {
    __auto_type next = NEXT_IF_EXPORTED(stat_open, "fstat");
    return next ? next(fd, out) : syscall(SYS_fstat, fd, out);
}

__attribute__((visibility("hidden"))) uint32_t recorder_mode_of(int fd) {
    struct stat status;
    return forward_open(fd, &status) ? 0 : status.st_mode;
}

__attribute__((visibility("hidden"))) uint64_t recorder_size_of(int fd) {
    struct stat status;
    return forward_open(fd, &status) ? 0 : status.st_size;
}

static void report(int folder, const char *path, uint64_t start) {
    if (path && *path) recorder_path(POSIX, folder, path, 0, -1, start);
    else if (recorder_begin_on(folder)) recorder_call(POSIX, STAT, folder, 0, start);
}

int stat_at(int folder, const char *path, struct stat *out, int flags) {
    return WATCH(recorder_begin(), forward_at(folder, path, out, flags),
                 !result && S_ISREG(out->st_mode), report(folder, path, start));
}

int stat_path(const char *path, struct stat *out) { return stat_at(AT_FDCWD, path, out, 0); }

int stat_link(const char *path, struct stat *out) {
    return stat_at(AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW);
}

int stat_open(int fd, struct stat *out) { return WATCH_CALL(STAT, fd, forward_open(fd, out)); }

/* The store answers this through syscall() too. */
int stat_extended(int folder, const char *path, int flags, unsigned mask, void *out) {
    return WATCH(recorder_begin(), syscall(SYS_statx, folder, path, flags, mask, out),
                 !result && S_ISREG(*(uint16_t *)(out + STATX_MODE_AT)),
                 report(folder, path, start));
}

#define LAYOUT int layout __attribute__((unused))
int __xstat(LAYOUT, const char *path, struct stat *out) { return stat_path(path, out); }
int __lxstat(LAYOUT, const char *path, struct stat *out) { return stat_link(path, out); }
int __fxstat(LAYOUT, int fd, struct stat *out) { return stat_open(fd, out); }

int __fxstatat(LAYOUT, int folder, const char *path, struct stat *out, int flags) {
    return stat_at(folder, path, out, flags);
}

ALIAS(stat64, stat);
ALIAS(lstat64, lstat);
ALIAS(fstat64, fstat);
ALIAS(fstatat64, fstatat);
ALIAS(__xstat64, __xstat);
ALIAS(__lxstat64, __lxstat);
ALIAS(__fxstat64, __fxstat);
ALIAS(__fxstatat64, __fxstatat);
