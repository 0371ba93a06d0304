/* flock, fcntl's locks and lockf. The core names a real file to lock in a packed one's place, and
 * the waiting is done here, where a signal can interrupt it. A buffered file is moved to the shared
 * file system first, so that its lock excludes other nodes. */
#include "stoker.h"
#include <sys/file.h>

/* The target where no lock can conflict, as in a mount that takes no writes. */
enum { NO_TARGET = -1 };

int flock(int fd, int operation) {
    int target = fd;
    long answer =
        or_else(stoker_spill(fd), stoker_lock_target(fd, FLOCK_API, operation & LOCK_EX, &target));
    if (answer != PASS && (answer < 0 || target == NO_TARGET)) return libc_result(answer);
    stoker_before_lock(target, operation & LOCK_EX);
    return NEXT(flock)(target, operation);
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
    if (flags == PASS) stoker_before_lock(fd, false);
    if (flags == PASS) return SERVE(stoker_spill(fd), NEXT(fcntl)(fd, command, lock));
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
        stoker_before_lock(fd, false);
        return SERVE(stoker_spill(fd), NEXT(lockf)(fd, operation, length));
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
