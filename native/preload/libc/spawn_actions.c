/* What a child of posix_spawn does before it starts. glibc does that without the library. */
#include "spawn_actions.h"
#include <pthread.h>
#include <sched.h>
#include <stdio.h>

/* glibc clears the spare words of the actions and never reads them, so they hold this pointer. */
const char *entered_folder(const posix_spawn_file_actions_t *actions) {
    const char *folder = NULL;
    if (actions) memcpy(&folder, actions->__pad, sizeof folder);
    return folder;
}

static int note_folder(posix_spawn_file_actions_t *actions, const char *path) {
    char *copy = path ? realpath(path, NULL) ?: strdup(path) : NULL;
    if (path && !copy) return ENOMEM;
    free((char *)entered_folder(actions));
    memcpy(actions->__pad, &copy, sizeof copy);
    return 0;
}

int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *actions) {
    note_folder(actions, NULL);
    return NEXT(posix_spawn_file_actions_destroy)(actions);
}

int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int fd, int new) {
    long answer = stoker_hand_to_kernel(fd);
    return answer == PASS ? NEXT(posix_spawn_file_actions_adddup2)(actions, fd, new) : -answer;
}

/* The copy stays open until exit, since the actions may be used any number of times. */
int posix_spawn_file_actions_addopen(posix_spawn_file_actions_t *actions, int new, const char *path,
                                     int flags, mode_t mode) {
    PATH_ARG(at, AT_FDCWD, AS_CHILD_SEES(actions, path));
    if (stoker_is_buffered(&at)) {
        stoker_change_output(REWRITE, 0, &at, NULL);
        return NEXT(posix_spawn_file_actions_addopen)(actions, new, path, flags, mode);
    }
    long fd = stoker_open(&at, flags | O_CLOEXEC);
    /* Before glibc 2.29, a descriptor that is duplicated to its own number still closes on exec. */
    if (fd == new) {
        fd = fcntl(new, F_DUPFD_CLOEXEC, new + 1);
        if (fd < 0) fd = -errno;
        close(new);
    }
    if (fd != PASS) return fd < 0 ? -fd : posix_spawn_file_actions_adddup2(actions, fd, new);
    path = at.is_redirected ? at.path : path;
    return NEXT(posix_spawn_file_actions_addopen)(actions, new, path, flags, mode);
}

/* glibc has had this and the next only since 2.29. Rust's and Node's processes use it wherever
 * they find it, so with an older glibc it must work too. */
int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *actions, const char *path) {
    const char *from_here = AS_CHILD_SEES(actions, path);
    if (!NEXT(posix_spawn_file_actions_addchdir_np)) return note_folder(actions, from_here);
    PATH_ARG(at, AT_FDCWD, from_here);
    long answer = stoker_folder_for_child(&at);
    if (answer < 0 && answer != PASS) return -answer;
    return NEXT(posix_spawn_file_actions_addchdir_np)(actions, at.is_redirected ? at.path : path)
               ?: note_folder(actions, from_here);
}

int posix_spawn_file_actions_addfchdir_np(posix_spawn_file_actions_t *actions, int fd) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    const char *name = readlink(link, path, sizeof path - 1) > 0 ? path : link;
    if (stoker_check_fd(fd) != PASS || !NEXT(posix_spawn_file_actions_addfchdir_np))
        return posix_spawn_file_actions_addchdir_np(actions, name);
    return NEXT(posix_spawn_file_actions_addfchdir_np)(actions, fd) ?: note_folder(actions, name);
}

struct spawning {
    __typeof__(&posix_spawn) spawn;
    pid_t *child;
    const struct launch *call;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
    const char *folder;
    int error;
};

/* With a `folder`, this thread gets a working directory of its own, which the child inherits. */
static void *spawn_from_folder(void *given) {
    struct spawning *it = given;
    if (it->folder && (unshare(CLONE_FS) || KERNEL(SYS_chdir, it->folder)))
        it->error = errno;
    else
        it->error = it->spawn(it->child, it->call->path, it->actions, it->attributes,
                              it->call->argv, it->call->environment);
    return NULL;
}

int spawn_with_actions(__typeof__(&posix_spawn) spawn, pid_t *child, const struct launch *call,
                       const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes) {
    struct spawning it = {spawn, child, call, actions, attributes, NULL, 0};
    if (!entered_folder(actions) || NEXT(posix_spawn_file_actions_addchdir_np))
        return spawn_from_folder(&it), it.error;
    PATH_ARG(at, AT_FDCWD, entered_folder(actions));
    long answer = stoker_folder_for_child(&at);
    if (answer < 0 && answer != PASS) return -answer;
    it.folder = at.path;
    pthread_t thread;
    return pthread_create(&thread, NULL, spawn_from_folder, &it) ?: pthread_join(thread, NULL) ?: it.error;
}
