/* Starting other programs, which may inherit packed files. fork has handlers in the core. */
#include "stoker.h"
#include <spawn.h>
#include <stdio.h>

__attribute__((visibility("hidden"), used)) void *prepare_vfork(void) {
    stoker_before_vfork();
    return NEXT(vfork);
}

/* The child returns on its parent's stack, so no frame of ours may be left on it. */
__asm__(".text\n.globl vfork\n.type vfork, %function\nvfork:\n"
#if defined(__x86_64__)
        "endbr64\n push %rax\n call prepare_vfork\n pop %rcx\n jmp *%rax\n"
#else
        "stp x29, x30, [sp, -16]!\n bl prepare_vfork\n ldp x29, x30, [sp], 16\n mov x16, x0\n br x16\n"
#endif
        ".size vfork, . - vfork");

/* The kernel cannot run a packed program, and must not run the file that the mount hides. */
static long ask_to_run(struct place *at, bool searches) {
    return searches && !strchr(at->path, '/') ? PASS : then(stoker_find(at, 0), -EACCES);
}

int execve(const char *path, char *const words[], char *const environment[]) {
    PLACE(at, AT_FDCWD, path);
    stoker_before_exec();
    return SERVE(ask_to_run(&at, false), NEXT(execve)(at.path, words, environment));
}

int execvpe(const char *path, char *const words[], char *const environment[]) {
    PLACE(at, AT_FDCWD, path);
    stoker_before_exec();
    return SERVE(ask_to_run(&at, true), NEXT(execvpe)(at.path, words, environment));
}

int fexecve(int fd, char *const words[], char *const environment[]) {
    stoker_before_exec();
    return SERVE(then(stoker_holds(fd), -EACCES), NEXT(fexecve)(fd, words, environment));
}

int execv(const char *path, char *const words[]) { return execve(path, words, environ); }
int execvp(const char *path, char *const words[]) { return execvpe(path, words, environ); }

#define EXEC_LIST(name, with_array, environment)                          \
    int name(const char *path, const char *first, ...) {                  \
        va_list rest;                                                     \
        size_t count = 1;                                                 \
        va_start(rest, first);                                            \
        while (va_arg(rest, char *)) count++;                             \
        va_end(rest);                                                     \
        char *words[count + 1];                                           \
        words[0] = (char *)first;                                         \
        va_start(rest, first);                                            \
        for (size_t i = 1; i <= count; i++) words[i] = va_arg(rest, char *); \
        int status = with_array(path, words, environment);                \
        va_end(rest);                                                     \
        return status;                                                    \
    }
EXEC_LIST(execl, execve, environ)
EXEC_LIST(execlp, execvpe, environ)
EXEC_LIST(execle, execve, va_arg(rest, char **))

#define SPAWN(name, searches)                                                                  \
    int name(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,        \
             const posix_spawnattr_t *attributes, char *const words[], char *const environment[]) { \
        PLACE(at, AT_FDCWD, path);                                                             \
        long answer = ask_to_run(&at, searches);                                               \
        if (answer != PASS) return -answer;                                                    \
        stoker_before_spawn();                                                                 \
        return NEXT_VERSION(name, "GLIBC_2.15")(child, at.path, actions, attributes, words,    \
                                                environment);                                  \
    }
SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)

int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int fd, int new) {
    long answer = stoker_hand_to_kernel(fd);
    return answer == PASS ? NEXT(posix_spawn_file_actions_adddup2)(actions, fd, new) : -answer;
}

/* glibc opens the path in the child, without the library. The copy stays open until exit, since
 * the actions may be used any number of times. */
int posix_spawn_file_actions_addopen(posix_spawn_file_actions_t *actions, int new, const char *path,
                                     int flags, mode_t mode) {
    PLACE(at, AT_FDCWD, path);
    long fd = stoker_open(&at, flags | O_CLOEXEC);
    if (fd == PASS) return NEXT(posix_spawn_file_actions_addopen)(actions, new, at.path, flags, mode);
    return fd < 0 ? -fd : posix_spawn_file_actions_adddup2(actions, fd, new);
}

int system(const char *command) {
    stoker_before_spawn();
    return NEXT(system)(command);
}

FILE *popen(const char *command, const char *mode) {
    stoker_before_spawn();
    return NEXT(popen)(command, mode);
}
