/* Closing, duplicating and controlling descriptors. */
#include "stoker.h"
#include <sys/ioctl.h>
#include <sys/socket.h>

#define ARGUMENT_AFTER(last)                \
    ({                                      \
        va_list rest;                       \
        va_start(rest, last);               \
        void *given = va_arg(rest, void *); \
        va_end(rest);                       \
        given;                              \
    })

int close(int fd) {
    return SERVE(stoker_close(fd), ONCE_STARTED(NEXT(close)(fd), SYS_close, fd));
}

int close_range(unsigned first, unsigned last, int flags) {
    long status = KERNEL(SYS_CLOSE_RANGE, first, last, flags);
    if (status || first > INT_MAX) return status;
    if (last > INT_MAX) last = INT_MAX;
    (flags & CLOSE_RANGE_ONLY_CLOEXEC ? stoker_close_on_exec : stoker_forget)(first, last);
    return 0;
}

void closefrom(int first) {
    if (close_range(first < 0 ? 0 : first, INT_MAX, 0) == 0) return;
    for (long fd = sysconf(_SC_OPEN_MAX); fd >= first; fd--) close(fd);
    stoker_forget(first < 0 ? 0 : first, INT_MAX);
}

static int note_duplicate(int fd, int new) {
    if (new >= 0) stoker_after_duplicate(fd, new);
    return new;
}

int dup(int fd) {
    return note_duplicate(fd, SERVE(stoker_fcntl(fd, F_DUPFD, 0), forget_stale(NEXT(dup)(fd))));
}

int dup2(int fd, int new) {
    stoker_use_real_file(fd);
    long answer = fd == new ? on_success(stoker_check_fd(fd), fd) : stoker_dup3(fd, new, 0);
    return note_duplicate(fd, answer == PASS ? NEXT(dup2)(fd, new) : libc_result(answer));
}

int dup3(int fd, int new, int flags) {
    stoker_use_real_file(fd);
    return note_duplicate(fd, SERVE(stoker_dup3(fd, new, flags), NEXT(dup3)(fd, new, flags)));
}

int fcntl(int fd, int command, ...) {
    void *argument = ARGUMENT_AFTER(command);
    switch (command) {
    case F_GETLK:
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW: return lock_range(fd, command, argument);
    }
    int result = SERVE(stoker_fcntl(fd, command, (int)(long)argument),
                       ONCE_STARTED(NEXT(fcntl)(fd, command, argument), SYS_fcntl, fd, command, argument));
    return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? note_duplicate(fd, result) : result;
}
ALIAS(fcntl64, fcntl);

static long set_blocking(int fd, const int *is_off) {
    long flags = stoker_fcntl(fd, F_GETFL, 0);
    if (flags < 0 || !is_off) return on_success(flags, -EFAULT);
    return stoker_fcntl(fd, F_SETFL, *is_off ? flags | O_NONBLOCK : flags & ~O_NONBLOCK);
}

static long serve_ioctl(int fd, unsigned request, int *argument) {
    if (request == FIOCLEX || request == FIONCLEX)
        return stoker_fcntl(fd, F_SETFD, request == FIOCLEX ? FD_CLOEXEC : 0);
    if (request == FIONBIO) return set_blocking(fd, argument);
    if (request == TCGETS || request == TIOCGWINSZ) return on_success(stoker_check_fd(fd), -ENOTTY);
    if (request != FIONREAD) stoker_use_real_file(fd);
    struct stat status;
    long answer = stoker_check_packed(fd);
    if (answer < 0 || (answer = stoker_fstat(fd, &status)) < 0) return answer;
    if (request != FIONREAD || !S_ISREG(status.st_mode)) return -ENOTTY;
    *argument = status.st_size - lseek(fd, 0, SEEK_CUR);
    return 0;
}

int ioctl(int fd, unsigned long request, ...) {
    void *argument = ARGUMENT_AFTER(request);
    return SERVE(serve_ioctl(fd, request, argument), NEXT(ioctl)(fd, request, argument));
}

int isatty(int fd) {
    return SERVE(on_success(stoker_check_fd(fd), -ENOTTY), NEXT(isatty)(fd)) == 1;
}

static long serve_sync(int fd) { return or_else(stoker_check_packed(fd), stoker_before_sync(fd)); }
int fsync(int fd) { return SERVE(serve_sync(fd), NEXT(fsync)(fd)); }
int fdatasync(int fd) { return SERVE(serve_sync(fd), NEXT(fdatasync)(fd)); }

/* The receiver of a descriptor gets only what the kernel has behind it. */
ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    struct cmsghdr *part = message ? CMSG_FIRSTHDR(message) : NULL;
    for (; part; part = CMSG_NXTHDR((struct msghdr *)message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
        if (part->cmsg_len > message->msg_controllen) break;
        for (int *fd = (int *)CMSG_DATA(part); (char *)(fd + 1) <= (char *)part + part->cmsg_len; fd++)
            if (SERVE(stoker_hand_to_kernel(*fd), 0) < 0) return -1;
    }
    return NEXT(sendmsg)(socket, message, flags);
}

/* Not libc's: the recorder asks it of each file that a program opens. */
bool stoker_serves(int fd) { return stoker_check_fd(fd) == 0; }
