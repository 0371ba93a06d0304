/* What the files of this folder share. They export libc's names, ask the core (src/exports/),
 * and forward whatever it passes on. Forwarding stays in C, where a cancelled thread can unwind. */
#pragma once
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../interpose/libc/interpose.h"

/* What these files allocate goes to the program, so it bypasses the linker's --wrap. */
__typeof__(malloc) __real_malloc;
__typeof__(calloc) __real_calloc;
__typeof__(free) __real_free;
#define malloc __real_malloc
#define calloc __real_calloc
#define free __real_free

/* The core answers with a result, a negated errno, or this. */
#define PASS LONG_MIN

/* A path as the program gave it. The core may replace it with one that the kernel can take. */
struct path_arg {
    int folder;
    bool follows_outside_link;
    /* The path is the core's, and stoker_release_path frees it. */
    bool is_redirected;
    /* What the kernel cannot find does not exist for the job either. */
    bool is_final;
    const char *path;
    /* What a dataset's nodes must be told once the call has been made. */
    void *pending;
    /* What the path was found to lead to in a buffered folder, which may move during the call. */
    void *look;
    /* For an open that creates the file. */
    mode_t mode;
};

/* The arguments of exec or posix_spawn. */
struct launch {
    const char *path;
    char *const *argv, *const *environment;
};

void __chk_fail(void) __attribute__((noreturn));

enum change { ALTER, ALTER_LINK, CREATE, CREATE_LINK, REMOVE, REPLACE, MOVE, WRITE };
enum output_change {
    SET_ATTRIBUTES, SET_TIMES, REWRITE, CLAIM, SYMLINK, UNLINK, REMOVE_FOLDER, REMOVE_EITHER, RENAME, LINK
};
enum lock_kind { SHARED_LOCK, EXCLUSIVE_LOCK, NO_LOCK };
enum lookup { BY_PATH, BY_NAME, BY_NAME_OR_SHELL };
enum lock_api { FLOCK_API, FCNTL_API };

#pragma GCC visibility push(hidden)
void stoker_init(const char *library, char **environment);
void stoker_before_main(void);
void stoker_before_spawn(void);
void stoker_before_exec(void);
void stoker_after_failed_exec(void);
void stoker_after_spawn(pid_t child);
void stoker_after_wait(void);
size_t stoker_child_environment(char *const given[], char **out, size_t capacity);
size_t stoker_child_command(char *const given[], const char *command, char *out, size_t capacity);
long stoker_plan_launch(const struct launch *, enum lookup, const char *search_path, void **plan);
void stoker_apply_launch(void *plan, void *out, struct launch *);
long stoker_full_path(struct path_arg *, int flags);
const char *stoker_original_name(const char *loaded);
struct stubs {
    struct load *load;
    char path[32];
};
long stoker_plan_load(struct path_arg *, int flags, const void *caller, struct stubs *);
void stoker_apply_overlays(const struct load *);
void stoker_close_stubs(struct load *);
void stoker_note_working_set(void);

void stoker_release_path(struct path_arg *);
long stoker_open(struct path_arg *, int flags);
long stoker_stat(struct path_arg *, int flags, struct stat *);
long stoker_statx(struct path_arg *, int flags, unsigned mask, void *);
long stoker_statfs(struct path_arg *, int flags, struct statfs *);
long stoker_lookup(struct path_arg *, int flags);
long stoker_is_served(struct path_arg *, int flags, bool or_cached);
long stoker_access(struct path_arg *, int mode, int flags);
long stoker_readlink(struct path_arg *, char *out, size_t size);
long stoker_realpath(struct path_arg *);
long stoker_check_change(struct path_arg *, enum change);
void stoker_announce(struct path_arg *, enum change);
void stoker_finish_change(struct path_arg *);
long stoker_chdir(struct path_arg *, int flags);
long stoker_getcwd(struct path_arg *);
void stoker_cwd_changed(void);
bool stoker_overlaps_mount(const struct path_arg *);

long stoker_change_output(enum output_change, int flags, struct path_arg *, struct path_arg *other);
bool stoker_must_repeat(struct path_arg *);
bool stoker_is_buffered(const struct path_arg *);
long stoker_list_output(int fd, char **entries);
void stoker_free_entries(char *entries, size_t bytes);
bool stoker_is_own_draft(const char *name);
void stoker_before_kernel_listing(int fd);
long stoker_before_write(int fd, size_t bytes, off_t offset);
long stoker_before_truncate(int fd, off_t length);
bool stoker_after_write(int fd, bool had_no_space);
bool stoker_is_watched(int fd);
long stoker_before_sync(int fd);
long stoker_before_mapping(int fd, bool writes);
void stoker_use_real_file(int fd);
void stoker_after_duplicate(int fd, int new);
void stoker_before_close(int fd);
int stoker_origin(int fd);
long stoker_lock_output(int fd, enum lock_api, enum lock_kind, int *guard);
void stoker_before_exit(void);

long stoker_check_fd(int fd);
long stoker_check_packed(int fd);
long stoker_check_alter(int fd);
long stoker_read(int fd, void *out, size_t length);
long stoker_pread(int fd, void *out, size_t length, off_t offset);
long stoker_seek(int fd, off_t distance, int whence);
long stoker_fstat(int fd, struct stat *);
long stoker_close(int fd);
void stoker_forget(int first, int last);
void stoker_close_on_exec(int first, int last);
long stoker_next_entry(int fd, struct dirent *);
long stoker_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset);
void stoker_before_remap(void *start, size_t length, bool is_unmapped);
void stoker_begin_asynchronous(void);
void stoker_before_aio(int fd);
long stoker_hand_to_kernel(int fd);
long stoker_dup3(int fd, int new, int flags);
long stoker_fcntl(int fd, int command, int argument);
long stoker_check_write(int fd);
long stoker_truncate(int fd, off_t length);
long stoker_chmod(int fd, mode_t mode);
long stoker_lock_target(int fd, enum lock_api, bool exclusive, int *target);
void stoker_before_lock(int fd, bool is_exclusive);
bool stoker_close_parked(void);

/* forward.c */
void start_core(void) __attribute__((cold));
long kernel_call(long number, long, long, long, long, long, long);
/* fcntl's commands for locks. In locks.c. */
int lock_range(int fd, int command, struct flock *);
/* Whether a tree walk from this path must go through the library. In paths.c. */
bool may_enter_mount(const char *path);
/* opendir, from a folder. In folders.c. */
DIR *open_listing_at(int folder, const char *path);
/* Whether the library made this stream. In streams.c. */
bool is_our_stream(const void *stream);
#pragma GCC visibility pop

#define KERNEL(...) KERNEL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define KERNEL_PADDED(number, a, b, c, d, e, f, ...) \
    libc_result(                                     \
        kernel_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)))

/* For calls that an allocator makes as it starts, when dlsym could re-enter it. */
#define ONCE_STARTED(forwarded, ...) (has_started ? (long)(forwarded) : KERNEL(__VA_ARGS__))

/* The constructors of a program's own libraries run before this one's, and may make any call. Only
 * before libc's own is there no environment to read. */
static inline void start_if_early(void) {
    if (!has_started && environ) start_core();
}

/* Turns an answer into libc's convention. */
static inline long libc_result(long answer) {
    if (answer >= 0) return answer;
    errno = -answer;
    return -1;
}

/* Maps success to another answer. */
static inline long on_success(long answer, long instead) { return answer >= 0 ? instead : answer; }

/* Asks the second only if the first passes the call on. */
#define or_else(first, second)              \
    ({                                      \
        long earlier = (first);             \
        earlier == PASS ? (second) : earlier; \
    })

/* The `offset` of a write at the descriptor's own. */
enum { CURRENT_OFFSET = -1 };

static inline bool is_full(int error) { return error == ENOSPC || error == EDQUOT; }

/* `prepared` may move the file to local storage. A call that finds no room is made again if Stoker
 * can make some. */
#define WRITING(fd, prepared, call)                                                        \
    ({                                                                                     \
        long verdict, written;                                                             \
        do {                                                                               \
            verdict = (prepared);                                                          \
            written = verdict == PASS || !verdict ? (long)(call) : libc_result(verdict);   \
        } while (!verdict && stoker_after_write(fd, written == -1 && is_full(errno)));     \
        written;                                                                           \
    })

static inline void release_path(struct path_arg *at) {
    if (at->pending || at->look) stoker_finish_change(at);
    if (at->is_redirected) stoker_release_path(at);
}

#define PATH_ARG(name, folder_fd, given) \
    start_if_early();                    \
    struct path_arg name                 \
        __attribute__((cleanup(release_path))) = {.folder = (folder_fd), .path = (given), .mode = 0666}

#define SERVE(served, forwarded)                                  \
    ({                                                            \
        long answer = (served);                                   \
        answer == PASS ? (long)(forwarded) : libc_result(answer); \
    })

/* The same for a call on `at` that does no harm if it is made twice. */
#define SERVE_UNTIL_CURRENT(served, forwarded)          \
    ({                                                  \
        long result;                                    \
        do result = SERVE(served, forwarded);           \
        while (at.look && stoker_must_repeat(&at));     \
        result;                                         \
    })

/* Both expressions use `at`. A path that the kernel cannot find may be a link into a mount, so
 * the core then gets a second look. A program that is out of descriptors gets the parked ones. */
#define SERVE_AT(folder_fd, given, served, forwarded)                                             \
    ({                                                                                            \
        PATH_ARG(at, folder_fd, given);                                                           \
        long outcome;                                                                             \
        for (bool again = false;; again = at.follows_outside_link = true) {                       \
            outcome = (served);                                                                   \
            if (outcome == PASS && again && !at.is_redirected) outcome = -ENOENT;                 \
            if (outcome != PASS) {                                                                \
                outcome = libc_result(outcome);                                                   \
                break;                                                                            \
            }                                                                                     \
            outcome = (forwarded);                                                                \
            if (outcome == -1 && errno == EMFILE && stoker_close_parked()) outcome = (forwarded); \
            if (at.look && stoker_must_repeat(&at)) continue;                                     \
            if (outcome != -1 || errno != ENOENT || at.is_final) break;                           \
            if (at.is_redirected || at.follows_outside_link) break;                               \
        }                                                                                         \
        outcome;                                                                                  \
    })

/* For a descriptor that the kernel has just made: any record of that number is stale. */
static inline long forget_stale(long fd) {
    if (fd >= 0) stoker_forget(fd, fd);
    return fd;
}
