/* Calls that put bytes in a file. A packed file may be open for writing, in order to be locked. One
 * in a buffered folder may first move to local storage, or wait for room there. */
#include "stoker.h"
#include <stdio.h>
#include <sys/uio.h>

static long check_write(int fd, size_t length, off_t offset) {
    return or_else(stoker_check_write(fd), stoker_before_write(fd, length, offset));
}

static long check_parts(int fd, const struct iovec *parts, int count, off_t offset) {
    size_t length = 0;
    for (int i = 0; parts && i < count && count <= IOV_MAX; i++) length += parts[i].iov_len;
    return check_write(fd, length, offset);
}

ssize_t write(int fd, const void *data, size_t length) {
    return WRITING(fd, check_write(fd, length, CURRENT_OFFSET),
                   ONCE_STARTED(NEXT(write)(fd, data, length), SYS_write, fd, data, length));
}

ssize_t pwrite(int fd, const void *data, size_t length, off_t offset) {
    return WRITING(fd, check_write(fd, length, offset), NEXT(pwrite)(fd, data, length, offset));
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    return WRITING(fd, check_parts(fd, parts, count, CURRENT_OFFSET), NEXT(writev)(fd, parts, count));
}

ssize_t pwritev(int fd, const struct iovec *parts, int count, off_t offset) {
    return WRITING(fd, check_parts(fd, parts, count, offset), NEXT(pwritev)(fd, parts, count, offset));
}

ssize_t pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags) {
    if (flags) stoker_use_real_file(fd);
    return WRITING(fd, check_parts(fd, parts, count, offset),
                   NEXT(pwritev2)(fd, parts, count, offset, flags));
}

#undef fwrite_unlocked
#define FWRITE(name)                                                                            \
    size_t name(const void *data, size_t size, size_t count, FILE *stream) {                    \
        int fd = stream->_fileno;                                                               \
        long done = WRITING(fd, stoker_before_write(fd, size * count, CURRENT_OFFSET),          \
                            NEXT(name)(data, size, count, stream));                             \
        return done < 0 ? 0 : done;                                                             \
    }
FWRITE(fwrite)
FWRITE(fwrite_unlocked)

int ftruncate(int fd, off_t length) {
    return SERVE(stoker_truncate(fd, length),
                 WRITING(fd, stoker_before_truncate(fd, length), NEXT(ftruncate)(fd, length)));
}

int fallocate(int fd, int mode, off_t offset, off_t length) {
    if (mode & ~FALLOC_FL_KEEP_SIZE) stoker_use_real_file(fd);
    return WRITING(fd, stoker_before_write(fd, length > 0 && !mode ? length : 0, offset),
                   NEXT(fallocate)(fd, mode, offset, length));
}

int posix_fallocate(int fd, off_t offset, off_t length) {
    long error = WRITING(fd, stoker_before_write(fd, length > 0 ? length : 0, offset),
                         NEXT(posix_fallocate)(fd, offset, length));
    return error < 0 ? errno : error;
}

ALIAS(pwrite64, pwrite);
ALIAS(pwritev64, pwritev);
ALIAS(pwritev64v2, pwritev2);
ALIAS(ftruncate64, ftruncate);
ALIAS(fallocate64, fallocate);
ALIAS(posix_fallocate64, posix_fallocate);
