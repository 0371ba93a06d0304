/* What a child of posix_spawn does before it starts. glibc does that without the library. */
#include "spawn_actions.h"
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
    if (fd != PASS) return fd < 0 ? -fd : posix_spawn_file_actions_adddup2(actions, fd, new);
    path = at.is_redirected ? at.path : path;
    return NEXT(posix_spawn_file_actions_addopen)(actions, new, path, flags, mode);
}

/* glibc has had these only since 2.29. Rust's and Node's processes use the first. */
int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *actions, const char *path) {
    if (!NEXT(posix_spawn_file_actions_addchdir_np)) return ENOSYS;
    const char *from_here = AS_CHILD_SEES(actions, path);
    PATH_ARG(at, AT_FDCWD, from_here);
    long answer = stoker_folder_for_child(&at);
    if (answer < 0 && answer != PASS) return -answer;
    return NEXT(posix_spawn_file_actions_addchdir_np)(actions, at.is_redirected ? at.path : path)
               ?: note_folder(actions, from_here);
}

int posix_spawn_file_actions_addfchdir_np(posix_spawn_file_actions_t *actions, int fd) {
    if (!NEXT(posix_spawn_file_actions_addfchdir_np)) return ENOSYS;
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    bool is_named = readlink(link, path, sizeof path - 1) > 0;
    if (is_named && stoker_check_fd(fd) != PASS)
        return posix_spawn_file_actions_addchdir_np(actions, path);
    return NEXT(posix_spawn_file_actions_addfchdir_np)(actions, fd)
               ?: note_folder(actions, is_named ? path : link);
}
