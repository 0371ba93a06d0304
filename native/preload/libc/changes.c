/* Calls that change files. Under a mount they fail, or go to the folder for writes. In a
 * cached folder they are announced to the other nodes. */
#include "stoker.h"
#include <stdio.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <utime.h>

#define CHANGES(change, folder_fd, name, parameters, ...)                        \
    int name parameters {                                                        \
        PATH_ARG(at, folder_fd, path);                                           \
        return SERVE(stoker_check_change(&at, change), NEXT(name)(__VA_ARGS__)); \
    }
#define BY_PATH(change, name, parameters, ...) \
    CHANGES(change, AT_FDCWD, name, parameters, at.path, ##__VA_ARGS__)
#define IN_FOLDER(change, name, parameters, ...) \
    CHANGES(change, folder, name, parameters, at.folder, at.path, __VA_ARGS__)
#define ON_DESCRIPTOR(checked, name, parameters, ...)                   \
    int name parameters {                                               \
        PATH_ARG(at, fd, "");                                           \
        long verdict = (checked);                                       \
        if (verdict == PASS) stoker_announce(&at, ALTER);               \
        return SERVE(verdict, NEXT(name)(fd, __VA_ARGS__));             \
    }
#define BY_DESCRIPTOR(failure, ...) \
    ON_DESCRIPTOR(on_success(stoker_check_packed(fd), -failure), __VA_ARGS__)

#define PATH const char *path
#define ATTRIBUTE const char *name, const void *value, size_t size, int flags
#define ALTER_AS_FLAGS_SAY (flags & AT_SYMLINK_NOFOLLOW ? ALTER_LINK : ALTER)

BY_PATH(ALTER, chmod, (PATH, mode_t mode), mode)
BY_PATH(ALTER, chown, (PATH, uid_t user, gid_t group), user, group)
BY_PATH(ALTER, truncate, (PATH, off_t length), length)
BY_PATH(ALTER, utime, (PATH, const struct utimbuf *times), times)
BY_PATH(ALTER, utimes, (PATH, const struct timeval times[2]), times)
BY_PATH(ALTER, setxattr, (PATH, ATTRIBUTE), name, value, size, flags)
BY_PATH(ALTER, removexattr, (PATH, const char *name), name)
BY_PATH(ALTER_LINK, lchmod, (PATH, mode_t mode), mode)
BY_PATH(ALTER_LINK, lchown, (PATH, uid_t user, gid_t group), user, group)
BY_PATH(ALTER_LINK, lutimes, (PATH, const struct timeval times[2]), times)
BY_PATH(ALTER_LINK, lsetxattr, (PATH, ATTRIBUTE), name, value, size, flags)
BY_PATH(ALTER_LINK, lremovexattr, (PATH, const char *name), name)
BY_PATH(CREATE, mkdir, (PATH, mode_t mode), mode)
BY_PATH(CREATE, mkfifo, (PATH, mode_t mode), mode)
BY_PATH(REMOVE, unlink, (PATH))
BY_PATH(REMOVE, rmdir, (PATH))
BY_PATH(REMOVE, remove, (PATH))

IN_FOLDER(ALTER_AS_FLAGS_SAY, fchmodat, (int folder, PATH, mode_t mode, int flags), mode, flags)
IN_FOLDER(ALTER_AS_FLAGS_SAY, fchownat, (int folder, PATH, uid_t user, gid_t group, int flags),
          user, group, flags)
IN_FOLDER(ALTER_AS_FLAGS_SAY, utimensat,
          (int folder, PATH, const struct timespec times[2], int flags), times, flags)
IN_FOLDER(ALTER, futimesat, (int folder, PATH, const struct timeval times[2]), times)
IN_FOLDER(CREATE, mkdirat, (int folder, PATH, mode_t mode), mode)
IN_FOLDER(CREATE, mkfifoat, (int folder, PATH, mode_t mode), mode)
IN_FOLDER(REMOVE, unlinkat, (int folder, PATH, int flags), flags)

CHANGES(CREATE_LINK, AT_FDCWD, symlink, (const char *target, PATH), target, at.path)
CHANGES(CREATE_LINK, folder, symlinkat, (const char *target, int folder, PATH), target, at.folder,
        at.path)

BY_DESCRIPTOR(EROFS, fchown, (int fd, uid_t user, gid_t group), user, group)
BY_DESCRIPTOR(EROFS, futimens, (int fd, const struct timespec times[2]), times)
BY_DESCRIPTOR(EROFS, futimes, (int fd, const struct timeval times[2]), times)
BY_DESCRIPTOR(EROFS, fsetxattr, (int fd, ATTRIBUTE), name, value, size, flags)
BY_DESCRIPTOR(EROFS, fremovexattr, (int fd, const char *name), name)
ON_DESCRIPTOR(stoker_chmod(fd, mode), fchmod, (int fd, mode_t mode), mode)

int ftruncate(int fd, off_t length) {
    return SERVE(stoker_truncate(fd, length), NEXT(ftruncate)(fd, length));
}

/* A packed file may be open for writing, in order to be locked. */
ssize_t write(int fd, const void *data, size_t length) {
    return SERVE(stoker_check_write(fd),
                 ONCE_STARTED(NEXT(write)(fd, data, length), SYS_write, fd, data, length));
}

ssize_t pwrite(int fd, const void *data, size_t length, off_t offset) {
    return SERVE(stoker_check_write(fd), NEXT(pwrite)(fd, data, length, offset));
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    return SERVE(stoker_check_write(fd), NEXT(writev)(fd, parts, count));
}

ALIAS(pwrite64, pwrite);
ALIAS(truncate64, truncate);
ALIAS(ftruncate64, ftruncate);

/* As with stat, glibc's entry points for these differ between releases. */
int make_node_at(int folder, PATH, mode_t mode, dev_t device) __asm__("mknodat");
int make_node(PATH, mode_t mode, dev_t device) __asm__("mknod");

int make_node_at(int folder, PATH, mode_t mode, dev_t device) {
    PATH_ARG(at, folder, path);
    return SERVE(stoker_check_change(&at, CREATE),
                 KERNEL(SYS_mknodat, at.folder, at.path, mode, device));
}

int make_node(PATH, mode_t mode, dev_t device) {
    return make_node_at(AT_FDCWD, path, mode, device);
}

int __xmknodat(int layout __attribute__((unused)), int folder, PATH, mode_t mode, dev_t *device) {
    return make_node_at(folder, path, mode, *device);
}

int __xmknod(int layout, PATH, mode_t mode, dev_t *device) {
    return __xmknodat(layout, AT_FDCWD, path, mode, device);
}

/* Between a mount and the outside these give EXDEV, so that callers copy instead. */
static long check_rename(struct path_arg *from, struct path_arg *to) {
    long source = stoker_check_change(from, MOVE), target = stoker_check_change(to, REPLACE);
    bool crosses = (source == -EROFS && target == PASS && !to->is_redirected) ||
                   (target == -EROFS && source == PASS && !from->is_redirected);
    return crosses ? -EXDEV : source != PASS ? source : target;
}

int renameat2(int old_folder, const char *old, int new_folder, const char *new, unsigned flags) {
    PATH_ARG(from, old_folder, old);
    PATH_ARG(to, new_folder, new);
    return SERVE(check_rename(&from, &to),
                 NEXT(renameat2)(from.folder, from.path, to.folder, to.path, flags));
}

int renameat(int old_folder, const char *old, int new_folder, const char *new) {
    return renameat2(old_folder, old, new_folder, new, 0);
}

int rename(const char *old, const char *new) { return renameat2(AT_FDCWD, old, AT_FDCWD, new, 0); }

int linkat(int old_folder, const char *old, int new_folder, const char *new, int flags) {
    PATH_ARG(from, old_folder, old);
    PATH_ARG(to, new_folder, new);
    long source = stoker_lookup(&from, flags & AT_SYMLINK_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW);
    long target = source < 0 && source != PASS ? source : stoker_check_change(&to, CREATE);
    if (source == PASS) stoker_announce(&from, flags & AT_SYMLINK_FOLLOW ? ALTER : ALTER_LINK);
    return SERVE(target != PASS ? target : on_success(source, -EXDEV),
                 NEXT(linkat)(from.folder, from.path, to.folder, to.path, flags));
}

int link(const char *old, const char *new) { return linkat(AT_FDCWD, old, AT_FDCWD, new, 0); }

/* Copies the random part of a moved template back to the program's. */
static void copy_back_template(char *template, const struct path_arg *at, int suffix_length) {
    size_t length = strlen("XXXXXX") + suffix_length;
    if (at->is_redirected)
        memcpy(strchr(template, 0) - length, strchr(at->path, 0) - length, length);
}

int mkostemps(char *template, int suffix_length, int flags) {
    PATH_ARG(at, AT_FDCWD, template);
    int fd = SERVE(stoker_check_change(&at, CREATE),
                   forget_stale(NEXT(mkostemps)((char *)at.path, suffix_length, flags)));
    if (fd < 0) return fd;
    copy_back_template(template, &at, suffix_length);
    stoker_announce(&at, WRITE);
    return fd;
}

int mkstemps(char *template, int suffix_length) { return mkostemps(template, suffix_length, 0); }
int mkostemp(char *template, int flags) { return mkostemps(template, 0, flags); }
int mkstemp(char *template) { return mkostemps(template, 0, 0); }

char *mkdtemp(char *template) {
    PATH_ARG(at, AT_FDCWD, template);
    if (SERVE(stoker_check_change(&at, CREATE), NEXT(mkdtemp)((char *)at.path) ? 0 : -1))
        return NULL;
    copy_back_template(template, &at, 0);
    return template;
}

ALIAS(mkostemps64, mkostemps);
ALIAS(mkstemps64, mkstemps);
ALIAS(mkostemp64, mkostemp);
ALIAS(mkstemp64, mkstemp);
