/* Loading libraries, which may be packed or need packed ones. */
#include "stoker.h"
#include <dlfcn.h>
#include <stdio.h>

/* Small enough to be returned in registers. */
struct outcome {
    bool is_served;
    void *handle;
};

static void *load(Lmid_t namespace, const char *name, int flags) {
    return namespace == LM_ID_BASE ? NEXT(dlopen)(name, flags)
                                   : NEXT(dlmopen)(namespace, name, flags);
}

/* This thread's, until the loader has mapped its libraries. */
static __thread __attribute__((tls_model("initial-exec"))) const struct load *unmapped;

static void do_nothing(void) {}

/* The loader calls this as it relocates a stub. See src/programs/stub.rs. */
static void (*resolve_hook(void))(void) {
    if (unmapped) stoker_apply_overlays(unmapped);
    unmapped = NULL;
    return do_nothing;
}

void stoker_before_relocation(void) __attribute__((ifunc("resolve_hook")));

/* The stub loads the library with all that it needs, and goes once the library has a handle. */
static void *load_through(const struct stubs *stubs, Lmid_t namespace, const char *name, int flags) {
    unmapped = stubs->load;
    void *stub_handle = load(namespace, stubs->path, flags & ~RTLD_NODELETE), *handle = NULL;
    unmapped = NULL;
    if (stub_handle) {
        dlinfo(stub_handle, RTLD_DI_LMID, &namespace);
        handle = load(namespace, name, flags);
        dlclose(stub_handle);
    }
    stoker_close_stubs(stubs->load);
    return handle;
}

/* Only the loader can set dlerror's text, and it must not load the file that a mount hides. So it
 * gets the name in a form that it cannot find, unless it would fail anyway. */
static void *refuse(Lmid_t namespace, const char *name, int flags) {
    if (strchr(name, '/') && KERNEL(SYS_faccessat, AT_FDCWD, name, F_OK) < 0)
        return load(namespace, name, flags);
    char *marked = NULL;
    void *handle = asprintf(&marked, "%s (in its pack)", name) < 0 ? NULL : load(namespace, marked, flags);
    free(marked);
    return handle;
}

__attribute__((noinline)) static struct outcome serve(Lmid_t namespace, const char *name, int flags,
                                                      const void *caller) {
    PATH_ARG(at, AT_FDCWD, name);
    struct stubs stubs = {0};
    long answer = stoker_plan_load(&at, flags, caller, &stubs);
    if (answer == PASS) return (struct outcome){false, NULL};
    if (answer < 0) return (struct outcome){true, refuse(namespace, name, flags)};
    return (struct outcome){true, stubs.load ? load_through(&stubs, namespace, at.path, flags)
                                             : load(namespace, at.path, flags)};
}

/* Both must end in a tail call, since glibc finds the caller's RUNPATH by the return address. */
void *dlopen(const char *name, int flags) {
    struct outcome outcome = serve(LM_ID_BASE, name, flags, __builtin_return_address(0));
    return outcome.is_served ? outcome.handle : NEXT(dlopen)(name, flags);
}

void *dlmopen(Lmid_t namespace, const char *name, int flags) {
    struct outcome outcome = serve(namespace, name, flags, __builtin_return_address(0));
    return outcome.is_served ? outcome.handle : NEXT(dlmopen)(namespace, name, flags);
}

/* Libraries find their own files by this name, and write it in caches that outlive the node's copy. */
int dladdr(const void *address, Dl_info *found) {
    start_if_early();
    int is_found = dladdr1(address, found, &(void *){NULL}, 0);
    if (is_found && found->dli_fname) found->dli_fname = stoker_original_name(found->dli_fname);
    return is_found;
}
