/* Reading, writing, seeking, mapping and syncing. */
#include "recorder.h"
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#define TRANSFER(direction, offset, forwarded)           \
    WATCH(recorder_begin_on(fd), forwarded, result >= 0, \
          recorder_transfer(POSIX, direction, fd, result, offset, start))

ssize_t read(int fd, void *out, size_t length) {
    return TRANSFER(READ, OWN_OFFSET,
                    ONCE_STARTED(NEXT(read)(fd, out, length), SYS_read, fd, out, length));
}

ssize_t write(int fd, const void *data, size_t length) {
    return TRANSFER(WRITE, OWN_OFFSET,
                    ONCE_STARTED(NEXT(write)(fd, data, length), SYS_write, fd, data, length));
}

ssize_t pread(int fd, void *out, size_t length, off_t offset) {
    return TRANSFER(READ, offset, NEXT(pread)(fd, out, length, offset));
}

ssize_t pwrite(int fd, const void *data, size_t length, off_t offset) {
    return TRANSFER(WRITE, offset, NEXT(pwrite)(fd, data, length, offset));
}

ssize_t __read_chk(int fd, void *out, size_t length, size_t real_room) {
    return TRANSFER(READ, OWN_OFFSET, NEXT(__read_chk)(fd, out, length, real_room));
}

ssize_t __pread_chk(int fd, void *out, size_t length, off_t offset, size_t real_room) {
    return TRANSFER(READ, offset, NEXT(__pread_chk)(fd, out, length, offset, real_room));
}

#define VECTORED(direction, plain, at_offset, with_flags)                                     \
    ssize_t plain(int fd, const struct iovec *parts, int count) {                             \
        return TRANSFER(direction, OWN_OFFSET, NEXT(plain)(fd, parts, count));                \
    }                                                                                         \
    ssize_t at_offset(int fd, const struct iovec *parts, int count, off_t offset) {           \
        return TRANSFER(direction, offset, NEXT(at_offset)(fd, parts, count, offset));        \
    }                                                                                         \
    ssize_t with_flags(int fd, const struct iovec *parts, int count, off_t offset, int how) { \
        return TRANSFER(direction, offset, NEXT(with_flags)(fd, parts, count, offset, how));  \
    }
VECTORED(READ, readv, preadv, preadv2)
VECTORED(WRITE, writev, pwritev, pwritev2)

/* A copy inside the kernel is a read of one file and a write of the other. */
static void copied(int from, off_t *from_at, int to, off_t *to_at, size_t bytes, uint64_t start) {
    off_t read_at = from_at ? *from_at - (off_t)bytes : OWN_OFFSET;
    off_t written_at = to_at ? *to_at - (off_t)bytes : OWN_OFFSET;
    if (recorder_begin_on(from)) recorder_transfer(POSIX, READ, from, bytes, read_at, start);
    if (bytes && recorder_begin_on(to))
        recorder_transfer(POSIX, WRITE, to, bytes, written_at, start);
}

ssize_t sendfile(int to, int from, off_t *from_at, size_t length) {
    return WATCH(recorder_begin_on(from) ?: recorder_begin_on(to),
                 NEXT(sendfile)(to, from, from_at, length), result >= 0,
                 copied(from, from_at, to, NULL, result, start));
}

ssize_t copy_file_range(int from, off_t *from_at, int to, off_t *to_at, size_t length,
                        unsigned flags) {
    return WATCH(recorder_begin_on(from) ?: recorder_begin_on(to),
                 NEXT(copy_file_range)(from, from_at, to, to_at, length, flags), result >= 0,
                 copied(from, from_at, to, to_at, result, start));
}

off_t lseek(int fd, off_t distance, int whence) {
    return WATCH_CALL(SEEK, fd, NEXT(lseek)(fd, distance, whence));
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
    return (void *)WATCH(flags & MAP_ANONYMOUS ? 0 : recorder_begin_on(fd),
                         ONCE_STARTED(NEXT(mmap)(address, length, protection, flags, fd, offset),
                                      SYS_mmap, address, length, protection, flags, fd, offset),
                         result != -1, recorder_mapped(fd, start));
}

int fsync(int fd) { return WATCH_CALL(SYNC, fd, NEXT(fsync)(fd)); }
int fdatasync(int fd) { return WATCH_CALL(DATA_SYNC, fd, NEXT(fdatasync)(fd)); }

ALIAS(pread64, pread);
ALIAS(pwrite64, pwrite);
ALIAS(__pread64_chk, __pread_chk);
ALIAS(preadv64, preadv);
ALIAS(pwritev64, pwritev);
ALIAS(preadv64v2, preadv2);
ALIAS(pwritev64v2, pwritev2);
ALIAS(sendfile64, sendfile);
ALIAS(lseek64, lseek);
ALIAS(mmap64, mmap);
