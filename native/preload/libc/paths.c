/* Links, canonical paths and the working directory. */
#include "stoker.h"

ssize_t readlinkat(int folder, const char *path, char *out, size_t size) {
    PATH_ARG(at, folder, path);
    return SERVE_UNTIL_CURRENT(stoker_readlink(&at, out, size),
                               KERNEL(SYS_readlinkat, at.folder, at.path, out, size));
}

ssize_t readlink(const char *path, char *out, size_t size) {
    return readlinkat(AT_FDCWD, path, out, size);
}

ssize_t __readlinkat_chk(int folder, const char *path, char *out, size_t size, size_t buffer_size) {
    if (size > buffer_size) __chk_fail();
    return readlinkat(folder, path, out, size);
}

ssize_t __readlink_chk(const char *path, char *out, size_t size, size_t buffer_size) {
    return __readlinkat_chk(AT_FDCWD, path, out, size, buffer_size);
}

char *realpath(const char *path, char *out) {
    PATH_ARG(at, AT_FDCWD, path);
    long answer = stoker_realpath(&at);
    if (answer == PASS) return NEXT_VERSION(realpath, "GLIBC_2.3")(at.path, out);
    if (libc_result(answer) < 0) return NULL;
    return out ? strcpy(out, at.path) : strdup(at.path);
}

char *__realpath_chk(const char *path, char *out, size_t buffer_size) {
    if (buffer_size < PATH_MAX) __chk_fail();
    return realpath(path, out);
}

char *canonicalize_file_name(const char *path) { return realpath(path, NULL); }

bool may_enter_mount(const char *path) {
    PATH_ARG(typed, AT_FDCWD, path);
    if (stoker_is_buffered(&typed)) return true;
    if (stoker_lookup(&typed, AT_SYMLINK_NOFOLLOW) != PASS || typed.is_redirected) return true;
    char *canonical = realpath(path, NULL);
    bool overlaps = canonical && stoker_overlaps_mount(&(struct path_arg){.path = canonical});
    free(canonical);
    return overlaps;
}

static long note_cwd_change(long status) {
    stoker_cwd_changed();
    return status;
}

int chdir(const char *path) {
    PATH_ARG(at, AT_FDCWD, path);
    return SERVE(stoker_chdir(&at, 0), note_cwd_change(KERNEL(SYS_chdir, at.path)));
}

int fchdir(int fd) {
    PATH_ARG(at, fd < 0 ? -1 : fd, "");
    return SERVE(stoker_chdir(&at, AT_EMPTY_PATH), note_cwd_change(KERNEL(SYS_fchdir, fd)));
}

char *getcwd(char *out, size_t size) {
    PATH_ARG(at, AT_FDCWD, NULL);
    long answer = stoker_getcwd(&at);
    if (answer == PASS) return NEXT(getcwd)(out, size);
    if (answer == 0 && (out || size) && strlen(at.path) >= size) answer = size ? -ERANGE : -EINVAL;
    if (libc_result(answer) < 0) return NULL;
    if (!out) out = malloc(size ? size : strlen(at.path) + 1);
    return out ? strcpy(out, at.path) : NULL;
}

char *__getcwd_chk(char *out, size_t size, size_t buffer_size) {
    if (size > buffer_size) __chk_fail();
    return getcwd(out, size);
}

char *get_current_dir_name(void) {
    PATH_ARG(at, AT_FDCWD, NULL);
    return stoker_getcwd(&at) == PASS ? NEXT(get_current_dir_name)() : getcwd(NULL, 0);
}
