/* libuv, Rust and others make some calls through syscall(), since old libcs lack wrappers. */
#include "stoker.h"
#include <stdio.h>

enum { IO_URING_SETUP_CALL = 425, OPENAT2_CALL = 437, MAX_ERRNO = 4095 };

int close_range(unsigned first, unsigned last, int flags);
int stat_extended(int, const char *, int, unsigned, void *) __asm__("statx");
ssize_t getdents64(int fd, void *out, size_t size);

/* Callers of openat2 fall back to openat on a kernel that lacks it. */
__attribute__((noinline)) static bool is_served(int folder, const char *path) {
    PATH_ARG(at, folder, path);
    return stoker_is_buffered(&at) || stoker_is_served(&at, AT_SYMLINK_NOFOLLOW, true) != PASS ||
           at.is_redirected;
}

long syscall(long number, ...) {
    long args[6];
    va_list rest;
    va_start(rest, number);
    for (int i = 0; i < 6; i++) args[i] = va_arg(rest, long);
    va_end(rest);

    switch (number) {
    case SYS_openat: return openat(args[0], (char *)args[1], args[2], args[3]);
    case SYS_renameat2:
        return renameat2(args[0], (char *)args[1], args[2], (char *)args[3], args[4]);
    case SYS_read: return read(args[0], (void *)args[1], args[2]);
    case SYS_close: return close(args[0]);
    case SYS_CLOSE_RANGE: return close_range(args[0], args[1], args[2]);
    case SYS_statx:
        return stat_extended(args[0], (char *)args[1], args[2], args[3], (void *)args[4]);
    case SYS_getdents64: return getdents64(args[0], (void *)args[1], args[2]);
    case SYS_copy_file_range:
        return copy_file_range(args[0], (off_t *)args[1], args[2], (off_t *)args[3], args[4],
                               args[5]);
    case SYS_io_setup:
    case IO_URING_SETUP_CALL: stoker_begin_asynchronous(); break;
    case OPENAT2_CALL:
        if (is_served(args[0], (char *)args[1])) return libc_result(-ENOSYS);
    }
    long answer = kernel_call(number, args[0], args[1], args[2], args[3], args[4], args[5]);
    return answer < -MAX_ERRNO ? answer : libc_result(answer);
}
