/* flock, fcntl's locks and lockf. The core names a real file to lock in a packed one's place, and
 * the waiting is done here, where a signal can interrupt it. A buffered file's lock is taken on
 * the shared file system too. */
#include "stoker.h"
#include <sys/file.h>

/* The target where no lock can conflict, as in a mount that takes no writes. */
enum { NO_TARGET = -1 };

int flock(int fd, int operation) {
    int target = fd, guard = NO_TARGET;
    long answer = stoker_lock_target(fd, FLOCK_API, operation & LOCK_EX, &target);
    if (answer != PASS && (answer < 0 || target == NO_TARGET)) return libc_result(answer);
    if (answer == PASS) {
        enum lock_kind kind = operation & LOCK_EX ? EXCLUSIVE_LOCK : operation & LOCK_SH ? SHARED_LOCK : NO_LOCK;
        answer = stoker_lock_output(fd, FLOCK_API, kind, &guard);
        if (answer != PASS && (target = libc_result(answer)) < 0) return -1;
    }
    stoker_before_lock(target, operation & LOCK_EX);
    return guard != NO_TARGET && NEXT(flock)(guard, operation) ? -1 : NEXT(flock)(target, operation);
}

/* The kernel's descriptor that takes the program's fcntl lock on `fd`, or -1. */
static int range_target(int fd, enum lock_kind kind) {
    int guard;
    stoker_before_lock(fd, false);
    return SERVE(stoker_lock_output(fd, FCNTL_API, kind, &guard), fd < 0 ? libc_result(-EBADF) : fd);
}

/* The stand-in is empty and its offset never moves, so a range must be counted from the start. */
static int lock_stand_in(int fd, int target, int command, struct flock *lock, bool is_query) {
    struct flock absolute = *lock;
    struct stat status;
    if (lock->l_whence == SEEK_CUR) absolute.l_start += lseek(fd, 0, SEEK_CUR);
    if (lock->l_whence == SEEK_END && !or_else(stoker_fstat(fd, &status), KERNEL(SYS_fstat, fd, &status)))
        absolute.l_start += status.st_size;
    absolute.l_whence = SEEK_SET;
    if (NEXT(fcntl)(target, command, &absolute)) return -1;
    if (is_query && absolute.l_type == F_UNLCK) lock->l_type = F_UNLCK;
    else if (is_query) *lock = absolute;
    return 0;
}

int lock_range(int fd, int command, struct flock *lock) {
    long flags = stoker_fcntl(fd, F_GETFL, 0);
    if (flags == PASS && lock) {
        short type = command == F_GETLK || command == F_OFD_GETLK ? F_RDLCK : lock->l_type;
        fd = range_target(fd, type == F_WRLCK ? EXCLUSIVE_LOCK : type == F_RDLCK ? SHARED_LOCK : NO_LOCK);
        if (fd < 0) return -1;
    }
    if (flags == PASS) return NEXT(fcntl)(fd, command, lock);
    if (flags < 0 || !lock) return libc_result(on_success(flags, -EFAULT));
    bool is_query = command == F_GETLK || command == F_OFD_GETLK;
    bool exclusive = !is_query && lock->l_type == F_WRLCK;
    bool shared = !is_query && lock->l_type == F_RDLCK;
    if ((flags & O_ACCMODE) == (exclusive ? O_RDONLY : shared ? O_WRONLY : -1))
        return libc_result(-EBADF);
    int target;
    if (libc_result(stoker_lock_target(fd, FCNTL_API, exclusive, &target)) < 0) return -1;
    stoker_before_lock(target, false);
    if (target == fd) return NEXT(fcntl)(fd, command, lock);
    if (target != NO_TARGET) return lock_stand_in(fd, target, command, lock, is_query);
    if (is_query) lock->l_type = F_UNLCK;
    return 0;
}

/* glibc's own calls an fcntl that cannot be replaced. */
int lockf(int fd, int operation, off_t length) {
    if (stoker_check_fd(fd) == PASS) {
        fd = range_target(fd, operation == F_ULOCK ? NO_LOCK : operation == F_TEST ? SHARED_LOCK : EXCLUSIVE_LOCK);
        return fd < 0 ? -1 : NEXT(lockf)(fd, operation, length);
    }
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_CUR, .l_len = length};
    switch (operation) {
    case F_LOCK: return lock_range(fd, F_SETLKW, &lock);
    case F_TLOCK: return lock_range(fd, F_SETLK, &lock);
    case F_ULOCK: lock.l_type = F_UNLCK; return lock_range(fd, F_SETLK, &lock);
    case F_TEST:
        lock.l_type = F_RDLCK;
        if (lock_range(fd, F_GETLK, &lock)) return -1;
        return lock.l_type == F_UNLCK ? 0 : libc_result(-EACCES);
    default: return libc_result(-EINVAL);
    }
}

ALIAS(lockf64, lockf);
