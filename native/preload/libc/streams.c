/* stdio. glibc's streams read with calls that cannot be replaced, so a packed file gets a cookie
 * stream that calls ours. */
#include "stoker.h"
#include <stdio.h>

/* Stored in a field that glibc keeps only for its old ABI. */
#define MARK ((__off_t)0x53746f6b65720000)

bool is_our_stream(const void *stream) { return ((const FILE *)stream)->_old_offset == MARK; }

static ssize_t read_cookie(void *fd, char *out, size_t length) {
    return read((long)fd, out, length);
}
static int close_cookie(void *fd) { return close((long)fd); }

/* It always fails, which a cookie's write function says with 0. */
static ssize_t write_cookie(void *fd, const char *data, size_t length) {
    ssize_t written = write((long)fd, data, length);
    return written < 0 ? 0 : written;
}

static int seek_cookie(void *fd, off64_t *distance, int whence) {
    return (*distance = lseek((long)fd, *distance, whence)) < 0 ? -1 : 0;
}

static int flags_for(const char *mode) {
    int flags = *mode == 'w' ? O_CREAT | O_TRUNC : *mode == 'a' ? O_CREAT | O_APPEND : 0;
    int access = *mode == 'r' ? O_RDONLY : O_WRONLY;
    for (; *mode && *mode != ','; mode++) {
        if (*mode == '+') access = O_RDWR;
        flags |= *mode == 'x' ? O_EXCL : *mode == 'e' ? O_CLOEXEC : 0;
    }
    return flags | access;
}

FILE *fdopen(int fd, const char *mode) {
    long flags = stoker_fcntl(fd, F_GETFL, 0);
    if (flags == PASS) return NEXT(fdopen)(fd, mode);
    int wanted = flags_for(mode) & O_ACCMODE, granted = flags & O_ACCMODE;
    if (libc_result(granted == wanted || granted == O_RDWR ? flags : on_success(flags, -EINVAL)) <
        0)
        return NULL;
    cookie_io_functions_t calls = {read_cookie, write_cookie, seek_cookie, close_cookie};
    FILE *stream = fopencookie((void *)(long)fd,
                               wanted == O_RDWR ? "r+"
                               : wanted         ? "w"
                                                : "r",
                               calls);
    /* C++ streams, numpy and others go on to use fileno(). */
    if (stream) stream->_fileno = fd, stream->_old_offset = MARK;
    return stream;
}

/* Gives glibc a path to a copy of the file, for what only its own streams can do. */
static FILE *open_copy(int fd, const char *mode, FILE *reused) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    FILE *stream = NULL;
    if (SERVE(stoker_hand_to_kernel(fd), 0) == 0)
        stream = reused ? NEXT(freopen)(path, mode, reused) : NEXT(fopen)(path, mode);
    int cause = errno;
    close(fd);
    errno = cause;
    return stream;
}

FILE *fopen(const char *path, const char *mode) {
    FILE *real = NULL;
    long fd = SERVE_AT(AT_FDCWD, path, stoker_open(&at, flags_for(mode)),
                       (real = NEXT(fopen)(at.path, mode)) ? forget_stale(fileno(real)) : -1);
    if (real || fd < 0) return real;
    if (strstr(mode, ",ccs=")) return open_copy(fd, mode, NULL);
    if (*mode == 'a' && !strchr(mode, '+')) lseek(fd, 0, SEEK_END);
    FILE *stream = fdopen(fd, mode);
    if (!stream) close(fd), errno = ENOMEM;
    return stream;
}

/* glibc cannot reopen a cookie stream, but its descriptor can be replaced. */
static FILE *reopen_ours(const char *path, const char *mode, FILE *stream) {
    int flags = flags_for(mode);
    if (flags & O_ACCMODE) return errno = EBADF, NULL;
    fflush(stream);
    if (path) {
        int fd = open(path, flags);
        if (fd < 0 || (dup3(fd, fileno(stream), flags & O_CLOEXEC) < 0) | close(fd)) return NULL;
    }
    rewind(stream);
    return stream;
}

FILE *freopen(const char *path, const char *mode, FILE *stream) {
    if (is_our_stream(stream)) return reopen_ours(path, mode, stream);
    int old = fileno(stream);
    PATH_ARG(at, AT_FDCWD, path);
    at.follows_outside_link = true;
    long fd = stoker_is_buffered(&at) ? stoker_change_output(REWRITE, 0, &at, NULL)
                                      : stoker_open(&at, flags_for(mode));
    if (fd != PASS && libc_result(fd) < 0) return NULL;
    stream = fd == PASS ? NEXT(freopen)(at.path, mode, stream) : open_copy(fd, mode, stream);
    forget_stale(old);
    return stream;
}

/* stdin may stand on a packed file, and glibc closes it without our knowing. */
int fclose(FILE *stream) {
    if (is_our_stream(stream)) return NEXT(fclose)(stream);
    stoker_before_close(stream->_fileno);
    forget_stale(stream->_fileno);
    return NEXT(fclose)(stream);
}

ALIAS(fopen64, fopen);
ALIAS(freopen64, freopen);
