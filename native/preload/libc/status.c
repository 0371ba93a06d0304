/* What can be asked about a file: stat, access, extended attributes and its file system.
 * glibc's stat entry points differ between releases, so these go straight to the kernel. */
#include "stoker.h"
#include <sys/inotify.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

/* Headers of different ages declare these differently, or not at all. */
#define EXPORTED_AS(name) __asm__(#name)

int stat_at(int folder, const char *path, struct stat *out, int flags) EXPORTED_AS(fstatat);
int stat_path(const char *path, struct stat *out) EXPORTED_AS(stat);
int stat_link(const char *path, struct stat *out) EXPORTED_AS(lstat);
int stat_open(int fd, struct stat *out) EXPORTED_AS(fstat);
int stat_extended(int, const char *, int, unsigned, void *) EXPORTED_AS(statx);

int stat_at(int folder, const char *path, struct stat *out, int flags) {
    return SERVE_AT(folder, path, stoker_stat(&at, flags, out),
                    KERNEL(SYS_newfstatat, at.folder, at.path, out, flags));
}

int stat_path(const char *path, struct stat *out) { return stat_at(AT_FDCWD, path, out, 0); }

int stat_link(const char *path, struct stat *out) {
    return stat_at(AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW);
}

int stat_open(int fd, struct stat *out) {
    return SERVE(stoker_fstat(fd, out), KERNEL(SYS_fstat, fd, out));
}

int stat_extended(int folder, const char *path, int flags, unsigned mask, void *out) {
    return SERVE_AT(folder, path, stoker_statx(&at, flags, mask, out),
                    KERNEL(SYS_statx, at.folder, at.path, flags, mask, out));
}

#define LAYOUT int layout __attribute__((unused))
int __xstat(LAYOUT, const char *path, struct stat *out) { return stat_path(path, out); }
int __lxstat(LAYOUT, const char *path, struct stat *out) { return stat_link(path, out); }
int __fxstat(LAYOUT, int fd, struct stat *out) { return stat_open(fd, out); }

int __fxstatat(LAYOUT, int folder, const char *path, struct stat *out, int flags) {
    return stat_at(folder, path, out, flags);
}

int faccessat(int folder, const char *path, int mode, int flags) {
    return SERVE_AT(folder, path, stoker_access(&at, mode, flags),
                    NEXT(faccessat)(at.folder, at.path, mode, flags));
}

int access(const char *path, int mode) {
    return SERVE_AT(AT_FDCWD, path, stoker_access(&at, mode, 0),
                    KERNEL(SYS_faccessat, AT_FDCWD, at.path, mode));
}

int euidaccess(const char *path, int mode) { return faccessat(AT_FDCWD, path, mode, AT_EACCESS); }

/* The files of a snapshot have no extended attributes. */
#define XATTR_CALLS(get, list, flags)                                                    \
    ssize_t get(const char *path, const char *name, void *out, size_t size) {            \
        return SERVE_AT(AT_FDCWD, path, on_success(stoker_lookup(&at, flags), -ENODATA), \
                        NEXT(get)(at.path, name, out, size));                            \
    }                                                                                    \
    ssize_t list(const char *path, char *out, size_t size) {                             \
        return SERVE_AT(AT_FDCWD, path, stoker_lookup(&at, flags),                       \
                        NEXT(list)(at.path, out, size));                                 \
    }
XATTR_CALLS(getxattr, listxattr, 0)
XATTR_CALLS(lgetxattr, llistxattr, AT_SYMLINK_NOFOLLOW)

ssize_t fgetxattr(int fd, const char *name, void *out, size_t size) {
    return SERVE(on_success(stoker_check_packed(fd), -ENODATA), NEXT(fgetxattr)(stoker_origin(fd), name, out, size));
}

ssize_t flistxattr(int fd, char *out, size_t size) {
    return SERVE(stoker_check_packed(fd), NEXT(flistxattr)(stoker_origin(fd), out, size));
}

int statfs(const char *path, struct statfs *out) {
    return SERVE_AT(AT_FDCWD, path, stoker_statfs(&at, 0, out), NEXT(statfs)(at.path, out));
}

int fstatfs(int fd, struct statfs *out) {
    PATH_ARG(at, fd, "");
    return SERVE(stoker_statfs(&at, AT_EMPTY_PATH, out), NEXT(fstatfs)(stoker_origin(fd), out));
}

static long serve_statvfs(struct path_arg *at, int flags, struct statvfs *out) {
    struct statfs found;
    long answer = stoker_statfs(at, flags, &found);
    if (answer == 0)
        *out = (struct statvfs){.f_bsize = found.f_bsize,
                                .f_frsize = found.f_frsize,
                                .f_blocks = found.f_blocks,
                                .f_bfree = found.f_bfree,
                                .f_bavail = found.f_bavail,
                                .f_files = found.f_files,
                                .f_flag = found.f_flags,
                                .f_namemax = found.f_namelen};
    return answer;
}

int statvfs(const char *path, struct statvfs *out) {
    return SERVE_AT(AT_FDCWD, path, serve_statvfs(&at, 0, out), NEXT(statvfs)(at.path, out));
}

int fstatvfs(int fd, struct statvfs *out) {
    PATH_ARG(at, fd, "");
    return SERVE(serve_statvfs(&at, AT_EMPTY_PATH, out), NEXT(fstatvfs)(stoker_origin(fd), out));
}

long pathconf(const char *path, int name) {
    PATH_ARG(at, AT_FDCWD, path);
    long answer = stoker_lookup(&at, 0);
    if (answer != PASS && answer < 0) return libc_result(answer);
    return NEXT(pathconf)(answer == PASS ? at.path : "/", name);
}

int inotify_add_watch(int fd, const char *path, uint32_t mask) {
    return SERVE_AT(AT_FDCWD, path, on_success(stoker_lookup(&at, 0), -EACCES),
                    NEXT(inotify_add_watch)(fd, at.path, mask));
}

ALIAS(stat64, stat);
ALIAS(lstat64, lstat);
ALIAS(fstat64, fstat);
ALIAS(fstatat64, fstatat);
ALIAS(__xstat64, __xstat);
ALIAS(__lxstat64, __lxstat);
ALIAS(__fxstat64, __fxstat);
ALIAS(__fxstatat64, __fxstatat);
ALIAS(eaccess, euidaccess);
ALIAS(statfs64, statfs);
ALIAS(fstatfs64, fstatfs);
ALIAS(statvfs64, statvfs);
ALIAS(fstatvfs64, fstatvfs);
