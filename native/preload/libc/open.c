/* open and its kin. */
#include "stoker.h"

/* Folders are few enough to ask of each whether it is a link into a mount. */
static inline long serve_open(struct path_arg *at, int flags, mode_t mode) {
    at->mode = mode;
    at->follows_outside_link |= (flags & O_DIRECTORY) != 0;
    return stoker_open(at, flags);
}

int open(const char *path, int flags, ...) {
    mode_t mode = MODE_AFTER(flags);
    return SERVE_AT(AT_FDCWD, path, serve_open(&at, flags, mode),
                    forget_stale(ONCE_STARTED(NEXT(open)(at.path, flags, mode), SYS_openat,
                                              AT_FDCWD, at.path, flags, mode)));
}

int openat(int folder, const char *path, int flags, ...) {
    mode_t mode = MODE_AFTER(flags);
    return SERVE_AT(folder, path, serve_open(&at, flags, mode),
                    forget_stale(ONCE_STARTED(NEXT(openat)(at.folder, at.path, flags, mode),
                                              SYS_openat, at.folder, at.path, flags, mode)));
}

int __open_2(const char *path, int flags) { return open(path, flags, 0); }
int __openat_2(int folder, const char *path, int flags) { return openat(folder, path, flags, 0); }
int creat(const char *path, mode_t mode) { return open(path, O_WRONLY | O_CREAT | O_TRUNC, mode); }

ALIAS(open64, open);
ALIAS(openat64, openat);
ALIAS(__open64_2, __open_2);
ALIAS(__openat64_2, __openat_2);
ALIAS(creat64, creat);
