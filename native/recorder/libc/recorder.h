/* What the files of this folder share. They export libc's names, forward each call, and report it
 * to the core (src/exports/). Forwarding stays in C, where a cancelled thread can unwind. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../interpose/libc/interpose.h"

enum api { POSIX, STDIO, LISTING };
enum direction { READ, WRITE };
enum call { OPEN, DUPLICATE, SEEK, STAT, MAP, SYNC, DATA_SYNC, CLOSE, LIST };
enum { OWN_OFFSET = -1 };

#pragma GCC visibility push(hidden)
void recorder_start(bool (*store_serves)(int fd));
void recorder_publish(void);
bool recorder_switch(uint32_t window, const char *folder, bool traces);
void recorder_command(const char *words, size_t length);
void recorder_step(uint64_t samples, uint64_t wait_ns);
void recorder_phase(const void *phase);
void recorder_summarize(const char **paths, const size_t *offsets, uint32_t window,
                        const char **folders, void *out);

uint64_t recorder_begin(void);
uint64_t recorder_begin_on(int fd);
void recorder_path(enum api, int folder, const char *path, int flags, int fd, uint64_t start);
void recorder_transfer(enum api, enum direction, int fd, uint64_t bytes, off_t, uint64_t start);
void recorder_call(enum api, enum call, int fd, uint64_t position, uint64_t start);
void recorder_mapped(int fd, uint64_t start);
bool recorder_was_slow(uint64_t start);
void recorder_listed(int fd, uint64_t start);
uint64_t recorder_closing(enum api, int fd);
void recorder_closed(uint64_t closing, uint64_t start);
void recorder_forget(unsigned first, unsigned last);
void recorder_duplicated(int fd, int new, uint64_t start);

/* attach.c */
void redirect_calls(void);
#pragma GCC visibility pop

/* For calls that an allocator makes as it starts, when dlsym could re-enter it. */
#define ONCE_STARTED(forwarded, ...) (has_started ? (long)(forwarded) : syscall(__VA_ARGS__))

/* Forwards a call. `succeeded` and `report` use its `result`, and `report` its `start`. */
#define WATCH(begin, forwarded, succeeded, report) \
    ({                                             \
        uint64_t start = (begin);                  \
        __auto_type result = (forwarded);          \
        if (start && (succeeded)) {                \
            int saved = errno;                     \
            report;                                \
            errno = saved;                         \
        }                                          \
        result;                                    \
    })

#define WATCH_CALL(call, fd, forwarded)                  \
    WATCH(recorder_begin_on(fd), forwarded, result >= 0, \
          recorder_call(POSIX, call, fd, result, start))

#define WATCH_CLOSE(api, fd, forwarded)                                                         \
    ({                                                                                          \
        uint64_t closing = recorder_closing(api, fd);                                           \
        WATCH(closing ? recorder_begin() : 0, forwarded, true, recorder_closed(closing, start)); \
    })
