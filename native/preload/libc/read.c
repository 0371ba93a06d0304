/* Every way to get bytes out of a descriptor. */
#include "stoker.h"
#include <aio.h>
#include <dlfcn.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

ssize_t read(int fd, void *out, size_t length) {
    return SERVE(stoker_read(fd, out, length),
                 ONCE_STARTED(NEXT(read)(fd, out, length), SYS_read, fd, out, length));
}

ssize_t pread(int fd, void *out, size_t length, off_t offset) {
    return SERVE(stoker_pread(fd, out, length, offset), NEXT(pread)(fd, out, length, offset));
}

ssize_t __read_chk(int fd, void *out, size_t length, size_t buffer_size) {
    if (length > buffer_size) __chk_fail();
    return read(fd, out, length);
}

ssize_t __pread_chk(int fd, void *out, size_t length, off_t offset, size_t buffer_size) {
    if (length > buffer_size) __chk_fail();
    return pread(fd, out, length, offset);
}

off_t lseek(int fd, off_t distance, int whence) {
    return SERVE(stoker_seek(fd, distance, whence), NEXT(lseek)(fd, distance, whence));
}

/* Without `offset`, reads at the descriptor's own. */
static long read_vectored(int fd, const struct iovec *parts, int count, const off_t *offset) {
    long total = stoker_check_fd(fd);
    if (total < 0) return total;
    if (count < 0 || count > IOV_MAX) return -EINVAL;
    for (const struct iovec *part = parts; part < parts + count; part++) {
        long got = offset ? pread(fd, part->iov_base, part->iov_len, *offset + total)
                          : read(fd, part->iov_base, part->iov_len);
        if (got < 0) return total ? total : -errno;
        total += got;
        if ((size_t)got < part->iov_len) break;
    }
    return total;
}

ssize_t readv(int fd, const struct iovec *parts, int count) {
    return SERVE(read_vectored(fd, parts, count, NULL), NEXT(readv)(fd, parts, count));
}

ssize_t preadv(int fd, const struct iovec *parts, int count, off_t offset) {
    return SERVE(read_vectored(fd, parts, count, &offset), NEXT(preadv)(fd, parts, count, offset));
}

ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags) {
    if (flags) stoker_use_real_file(fd);
    return SERVE(read_vectored(fd, parts, count, offset == -1 ? NULL : &offset),
                 NEXT(preadv2)(fd, parts, count, offset, flags));
}

/* Like the kernel's, this stops early only at the end of the file or when `to` takes no more. */
static long copy_by_reading(int from, off_t *from_at, int to, off_t *to_at, size_t length) {
    enum { BUFFER_BYTES = 256 << 10 };
    long total = 0;
    off_t start = from_at ? *from_at : lseek(from, 0, SEEK_CUR);
    if (start < 0 && !from_at) return -errno;
    char *buffer = malloc(BUFFER_BYTES);
    if (!buffer) return -ENOMEM;
    ssize_t got, sent;
    do {
        size_t wanted = length - total < BUFFER_BYTES ? length - total : BUFFER_BYTES;
        sent = got = pread(from, buffer, wanted, start + total);
        if (got > 0)
            sent = to_at ? pwrite(to, buffer, got, *to_at + total) : write(to, buffer, got);
        if (sent > 0) total += sent;
    } while (sent > 0 && sent == got);
    long answer = sent < 0 && !total ? -errno : total;
    free(buffer);
    if (from_at) *from_at += total;
    else lseek(from, start + total, SEEK_SET);
    if (to_at) *to_at += total;
    return answer;
}

static long copy_between(int from, off_t *from_at, int to, off_t *to_at, size_t length) {
    long answer = stoker_check_fd(from);
    return answer < 0 ? answer : copy_by_reading(from, from_at, to, to_at, length);
}

/* Callers ask for far more than there is, which would make any file seem large. */
static long before_copy(int from, const off_t *from_at, int to, const off_t *to_at, size_t length) {
    struct stat source;
    if (!stoker_is_watched(to) || KERNEL(SYS_fstat, from, &source)) return PASS;
    off_t left = source.st_size - (from_at ? *from_at : KERNEL(SYS_lseek, from, 0, SEEK_CUR));
    return stoker_before_write(to, left >= 0 && (size_t)left < length ? (size_t)left : length,
                               to_at ? *to_at : CURRENT_OFFSET);
}

ssize_t sendfile(int to, int from, off_t *from_at, size_t length) {
    return SERVE(copy_between(from, from_at, to, NULL, length),
                 WRITING(to, before_copy(from, from_at, to, NULL, length),
                         NEXT(sendfile)(to, from, from_at, length)));
}

/* The kernel may refuse to copy between a file on local storage and a real one. */
ssize_t copy_file_range(int from, off_t *from_at, int to, off_t *to_at, size_t length,
                        unsigned flags) {
    long copied = SERVE(copy_between(from, from_at, to, to_at, length),
                        WRITING(to, before_copy(from, from_at, to, to_at, length),
                                NEXT(copy_file_range)(from, from_at, to, to_at, length, flags)));
    if (copied >= 0 || errno != EXDEV || (stoker_origin(from) == from && stoker_origin(to) == to))
        return copied;
    return libc_result(copy_by_reading(from, from_at, to, to_at, length));
}

/* The caller may be the pipe's only reader, so this must not write more than is sure to fit. */
ssize_t splice(int from, off_t *from_at, int to, off_t *to_at, size_t length, unsigned flags) {
    return SERVE(copy_between(from, from_at, to, to_at, length < PIPE_BUF ? length : PIPE_BUF),
                 NEXT(splice)(from, from_at, to, to_at, length, flags));
}

/* Before glibc 2.34 these are in librt, which a program may load after it has started. */
#define NEXT_OR_LOADED(name) \
    (NEXT(name) ?: (__typeof__(&name))dlsym(NEXT(dlopen)("librt.so.1", RTLD_NOW), #name))

/* glibc's threads read with calls that cannot be replaced. */
int aio_read(struct aiocb *request) {
    stoker_before_aio(request->aio_fildes);
    return NEXT_OR_LOADED(aio_read)(request);
}

int lio_listio(int mode, struct aiocb *const requests[], int count, struct sigevent *event) {
    for (int i = 0; i < count; i++)
        if (requests[i]) stoker_before_aio(requests[i]->aio_fildes);
    return NEXT_OR_LOADED(lio_listio)(mode, requests, count, event);
}

int posix_fadvise(int fd, off_t offset, off_t length, int advice) {
    long answer = stoker_check_fd(fd);
    return answer == PASS ? NEXT(posix_fadvise)(fd, offset, length, advice) : -answer;
}

ssize_t readahead(int fd, off_t offset, size_t length) {
    return SERVE(stoker_check_fd(fd), NEXT(readahead)(fd, offset, length));
}

ALIAS(pread64, pread);
ALIAS(__pread64_chk, __pread_chk);
ALIAS(lseek64, lseek);
ALIAS(preadv64, preadv);
ALIAS(preadv64v2, preadv2);
ALIAS(sendfile64, sendfile);
ALIAS(aio_read64, aio_read);
ALIAS(lio_listio64, lio_listio);
ALIAS(posix_fadvise64, posix_fadvise);
