/* Calls that put bytes in a file. A packed file may be open for writing, in order to be locked. A
 * buffered one may first have to wait for room. */
#include "stoker.h"
#include <stdio.h>
#include <sys/uio.h>

static long check_write(int fd, size_t length) {
    return or_else(stoker_check_write(fd), stoker_before_write(fd, length));
}

ssize_t write(int fd, const void *data, size_t length) {
    return SERVE(check_write(fd, length),
                 ONCE_STARTED(NEXT(write)(fd, data, length), SYS_write, fd, data, length));
}

ssize_t pwrite(int fd, const void *data, size_t length, off_t offset) {
    return SERVE(check_write(fd, length), NEXT(pwrite)(fd, data, length, offset));
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    size_t length = 0;
    for (int i = 0; parts && i < count && count <= IOV_MAX; i++) length += parts[i].iov_len;
    return SERVE(check_write(fd, length), NEXT(writev)(fd, parts, count));
}

#undef fwrite_unlocked
#define FWRITE(name)                                                                \
    size_t name(const void *data, size_t size, size_t count, FILE *stream) {        \
        if (SERVE(stoker_before_write(stream->_fileno, size * count), 0)) return 0; \
        return NEXT(name)(data, size, count, stream);                               \
    }
FWRITE(fwrite)
FWRITE(fwrite_unlocked)

int ftruncate(int fd, off_t length) {
    return SERVE(or_else(stoker_truncate(fd, length), stoker_before_write(fd, 0)),
                 NEXT(ftruncate)(fd, length));
}

int posix_fallocate(int fd, off_t offset, off_t length) {
    long answer = stoker_before_write(fd, length > 0 ? length : 0);
    return answer == PASS ? NEXT(posix_fallocate)(fd, offset, length) : -answer;
}

ALIAS(pwrite64, pwrite);
ALIAS(ftruncate64, ftruncate);
ALIAS(posix_fallocate64, posix_fallocate);
