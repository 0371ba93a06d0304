/* Finds the functions to which calls are forwarded, and wraps the forks that run no handlers. */
#define _GNU_SOURCE
#include "interpose.h"
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool has_started;
static void *search_handle = RTLD_NEXT;

extern struct next_definition __start_next_definitions[] __attribute__((visibility("hidden")));
extern struct next_definition __stop_next_definitions[] __attribute__((visibility("hidden")));

/* Without a version, dlsym may pick an old definition that takes other arguments. */
void *find_next(const char *name, const char *version) {
    int saved = errno;
    void *found = version ? dlvsym(search_handle, name, version) : NULL;
    if (!found) found = dlsym(search_handle, name);
    errno = saved;
    return found;
}

void *resolve_next(struct next_definition *next) {
    void *found = find_next(next->name, next->version);
    __atomic_store_n(&next->address, found, __ATOMIC_RELAXED);
    return found;
}

void start_forwarding(void *handle) {
    search_handle = handle;
    struct next_definition *next = __start_next_definitions;
    while (next < __stop_next_definitions) resolve_next(next++);
    dlerror();
    has_started = true;
}

void offer_sitecustomize(void) {
    const char *program = program_invocation_short_name;
    if (strncmp(program, "python", 6) || program[6] == '2') return;
    const char *folder = getenv("STOKER_SITECUSTOMIZE"), *rest = getenv("PYTHONPATH") ?: "";
    if (!folder || !*folder || !strncmp(rest, folder, strlen(folder))) return;
    char *path = malloc(strlen(folder) + strlen(rest) + 2);
    if (!path) return;
    strcpy(stpcpy(stpcpy(path, folder), *rest ? ":" : ""), rest);
    setenv("PYTHONPATH", path, true);
    free(path);
}

/* glibc has had this only since 2.34. With an older one, a program may still find ours. */
pid_t _Fork(void) {
    if (!NEXT(_Fork)) return fork();
    prepare_for_bare_fork();
    pid_t child = NEXT(_Fork)();
    if (!child) resume_after_bare_fork();
    return child;
}

__attribute__((visibility("hidden"), used)) void *next_vfork(void) {
    prepare_for_vfork();
    return NEXT(vfork);
}

/* The child returns on its parent's stack, so no frame of ours may be left on it. */
__asm__(".text\n.globl vfork\n.type vfork, %function\nvfork:\n"
#if defined(__x86_64__)
        "endbr64\n push %rax\n call next_vfork\n pop %rcx\n jmp *%rax\n"
#else
        "stp x29, x30, [sp, -16]!\n bl next_vfork\n ldp x29, x30, [sp], 16\n mov x16, x0\n br x16\n"
#endif
        ".size vfork, . - vfork");
