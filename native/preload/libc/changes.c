/* Calls that change files. Under a mount they fail, or go to the folder for writes. In a
 * cached folder they are announced to the other nodes, and in a buffered one they are queued. */
#include "stoker.h"
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <utime.h>

static long check_change(struct path_arg *at, enum change change, enum output_change ordered) {
    int flags = change == ALTER ? 0 : AT_SYMLINK_NOFOLLOW;
    return or_else(stoker_change_output(ordered, flags, at, NULL), stoker_check_change(at, change));
}

#define CHANGES(change, ordered, folder_fd, name, parameters, ...)                 \
    int name parameters {                                                       \
        PATH_ARG(at, folder_fd, path);                                          \
        return SERVE_UNTIL_CURRENT(check_change(&at, change, ordered),            \
                                   NEXT(name)(__VA_ARGS__));                    \
    }
#define BY_PATH(change, ordered, name, parameters, ...) \
    CHANGES(change, ordered, AT_FDCWD, name, parameters, at.path, ##__VA_ARGS__)
#define IN_FOLDER(change, ordered, name, parameters, ...) \
    CHANGES(change, ordered, folder, name, parameters, at.folder, at.path, __VA_ARGS__)
#define ON_DESCRIPTOR(checked, file, name, parameters, ...) \
    int name parameters {                                   \
        PATH_ARG(at, fd, "");                               \
        long verdict = (checked);                           \
        if (verdict == PASS) stoker_announce(&at, ALTER);   \
        return SERVE(verdict, NEXT(name)(file, __VA_ARGS__)); \
    }
#define UNLESS_MOUNTED stoker_check_alter(fd)
/* A buffered file has its times on local storage, and all else on the real file. */
#define REAL_FILE stoker_origin(fd)

#define PATH const char *path
#define ATTRIBUTE const char *name, const void *value, size_t size, int flags
#define ALTER_AS_FLAGS_SAY (flags & AT_SYMLINK_NOFOLLOW ? ALTER_LINK : ALTER)

BY_PATH(ALTER, SET_ATTRIBUTES, chmod, (PATH, mode_t mode), mode)
BY_PATH(ALTER, SET_ATTRIBUTES, chown, (PATH, uid_t user, gid_t group), user, group)
BY_PATH(ALTER, REWRITE, truncate, (PATH, off_t length), length)
BY_PATH(ALTER, SET_TIMES, utime, (PATH, const struct utimbuf *times), times)
BY_PATH(ALTER, SET_TIMES, utimes, (PATH, const struct timeval times[2]), times)
BY_PATH(ALTER, SET_ATTRIBUTES, setxattr, (PATH, ATTRIBUTE), name, value, size, flags)
BY_PATH(ALTER, SET_ATTRIBUTES, removexattr, (PATH, const char *name), name)
BY_PATH(ALTER_LINK, SET_ATTRIBUTES, lchmod, (PATH, mode_t mode), mode)
BY_PATH(ALTER_LINK, SET_ATTRIBUTES, lchown, (PATH, uid_t user, gid_t group), user, group)
BY_PATH(ALTER_LINK, SET_TIMES, lutimes, (PATH, const struct timeval times[2]), times)
BY_PATH(ALTER_LINK, SET_ATTRIBUTES, lsetxattr, (PATH, ATTRIBUTE), name, value, size, flags)
BY_PATH(ALTER_LINK, SET_ATTRIBUTES, lremovexattr, (PATH, const char *name), name)
BY_PATH(CREATE, CLAIM, mkdir, (PATH, mode_t mode), mode)
BY_PATH(CREATE, CLAIM, mkfifo, (PATH, mode_t mode), mode)
BY_PATH(REMOVE, UNLINK, unlink, (PATH))
BY_PATH(REMOVE, REMOVE_FOLDER, rmdir, (PATH))
BY_PATH(REMOVE, REMOVE_EITHER, remove, (PATH))

IN_FOLDER(ALTER_AS_FLAGS_SAY, SET_ATTRIBUTES, fchmodat, (int folder, PATH, mode_t mode, int flags), mode, flags)
IN_FOLDER(ALTER_AS_FLAGS_SAY, SET_ATTRIBUTES, fchownat, (int folder, PATH, uid_t user, gid_t group, int flags),
          user, group, flags)
IN_FOLDER(ALTER_AS_FLAGS_SAY, SET_TIMES, utimensat,
          (int folder, PATH, const struct timespec times[2], int flags), times, flags)
IN_FOLDER(ALTER, SET_TIMES, futimesat, (int folder, PATH, const struct timeval times[2]), times)
IN_FOLDER(CREATE, CLAIM, mkdirat, (int folder, PATH, mode_t mode), mode)
IN_FOLDER(CREATE, CLAIM, mkfifoat, (int folder, PATH, mode_t mode), mode)
IN_FOLDER(REMOVE, flags & AT_REMOVEDIR ? REMOVE_FOLDER : UNLINK, unlinkat, (int folder, PATH, int flags), flags)

int symlinkat(const char *target, int folder, PATH) {
    PATH_ARG(at, folder, path);
    long queued = stoker_change_output(SYMLINK, 0, &at, &(struct path_arg){.path = target});
    return SERVE(or_else(queued, stoker_check_change(&at, CREATE_LINK)),
                 NEXT(symlinkat)(target, at.folder, at.path));
}

int symlink(const char *target, PATH) { return symlinkat(target, AT_FDCWD, path); }

ON_DESCRIPTOR(UNLESS_MOUNTED, REAL_FILE, fchown, (int fd, uid_t user, gid_t group), user, group)
ON_DESCRIPTOR(UNLESS_MOUNTED, fd, futimens, (int fd, const struct timespec times[2]), times)
ON_DESCRIPTOR(UNLESS_MOUNTED, fd, futimes, (int fd, const struct timeval times[2]), times)
ON_DESCRIPTOR(UNLESS_MOUNTED, REAL_FILE, fsetxattr, (int fd, ATTRIBUTE), name, value, size, flags)
ON_DESCRIPTOR(UNLESS_MOUNTED, REAL_FILE, fremovexattr, (int fd, const char *name), name)
ON_DESCRIPTOR(stoker_chmod(fd, mode), REAL_FILE, fchmod, (int fd, mode_t mode), mode)

ALIAS(truncate64, truncate);

/* As with stat, glibc's entry points for these differ between releases. */
int make_node_at(int folder, PATH, mode_t mode, dev_t device) __asm__("mknodat");
int make_node(PATH, mode_t mode, dev_t device) __asm__("mknod");

int make_node_at(int folder, PATH, mode_t mode, dev_t device) {
    PATH_ARG(at, folder, path);
    return SERVE(check_change(&at, CREATE, CLAIM),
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

/* A socket's name is a claim. The kernel must find no waiting operation on it. */
int bind_socket(int fd, const struct sockaddr *address, socklen_t length) __asm__("bind");
int bind_socket(int fd, const struct sockaddr *address, socklen_t length) {
    const struct sockaddr_un *named = (const struct sockaddr_un *)address;
    size_t start = offsetof(struct sockaddr_un, sun_path);
    if (named && length > start && length <= sizeof *named && named->sun_family == AF_UNIX) {
        PATH_ARG(at, AT_FDCWD, strndupa(named->sun_path, length - start));
        if (stoker_change_output(CLAIM, 0, &at, NULL) == -EEXIST) return libc_result(-EADDRINUSE);
    }
    return NEXT_NAMED(bind_socket, "bind", NULL)(fd, address, length);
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
    return SERVE(or_else(stoker_change_output(RENAME, flags, &from, &to), check_rename(&from, &to)),
                 NEXT(renameat2)(from.folder, from.path, to.folder, to.path, flags));
}

int renameat(int old_folder, const char *old, int new_folder, const char *new) {
    return renameat2(old_folder, old, new_folder, new, 0);
}

int rename(const char *old, const char *new) { return renameat2(AT_FDCWD, old, AT_FDCWD, new, 0); }

int linkat(int old_folder, const char *old, int new_folder, const char *new, int flags) {
    PATH_ARG(from, old_folder, old);
    PATH_ARG(to, new_folder, new);
    if (SERVE(stoker_change_output(LINK, 0, &from, &to), 0)) return -1;
    long source = stoker_is_served(&from, flags & AT_SYMLINK_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW, false);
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

/* glibc would make the file without the library. With no `flags` this makes a folder. */
static int make_buffered(char *template, int suffix_length, int flags) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    unsigned char noise[6];
    long start = (long)strlen(template) - suffix_length - sizeof noise;
    if (suffix_length < 0 || start < 0 || memcmp(template + start, "XXXXXX", sizeof noise))
        return libc_result(-EINVAL);
    int made;
    do {
        if (KERNEL(SYS_getrandom, noise, sizeof noise, 0) < 0) return -1;
        for (size_t i = 0; i < sizeof noise; i++)
            template[start + i] = letters[noise[i] % (sizeof letters - 1)];
        made = flags ? open(template, flags, 0600) : mkdir(template, 0700);
    } while (made < 0 && errno == EEXIST);
    return made;
}

int mkostemps(char *template, int suffix_length, int flags) {
    PATH_ARG(at, AT_FDCWD, template);
    if (stoker_is_buffered(&at))
        return make_buffered(template, suffix_length,
                             (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL | O_NOFOLLOW);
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
    if (stoker_is_buffered(&at)) return make_buffered(template, 0, 0) ? NULL : template;
    if (SERVE(stoker_check_change(&at, CREATE), NEXT(mkdtemp)((char *)at.path) ? 0 : -1))
        return NULL;
    copy_back_template(template, &at, 0);
    return template;
}

ALIAS(mkostemps64, mkostemps);
ALIAS(mkstemps64, mkstemps);
ALIAS(mkostemp64, mkostemp);
ALIAS(mkstemp64, mkstemp);
