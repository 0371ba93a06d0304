/* Start-up, and the entry points that src/stoker/runtime/profile/library.py calls. */
#include "recorder.h"
#include <dlfcn.h>
#include <stdlib.h>

static bool is_preloaded = true;

/* A library that Python has loaded is not among the program's own. */
__attribute__((constructor)) static void start(void) {
    int saved = errno;
    Dl_info ours, first;
    void *found = dlsym(dlopen(NULL, RTLD_LAZY), "stoker_recorder_step");
    is_preloaded = dladdr(start, &ours) && dladdr(found, &first) && ours.dli_fbase == first.dli_fbase;
    recorder_start(dlsym(RTLD_DEFAULT, "stoker_serves"));
    /* Only the program's handle leaves such a library out of the search. */
    start_forwarding(is_preloaded ? RTLD_NEXT : dlopen(NULL, RTLD_LAZY));
    if (is_preloaded) offer_sitecustomize();
    errno = saved;
}

__attribute__((destructor)) static void finish(void) { recorder_publish(); }

/* Returns whether the counters file could be made. */
bool stoker_recorder_switch(uint32_t window, const char *folder, bool traces) {
    if (!window) recorder_publish();
    return recorder_switch(window, folder, traces);
}

/* `command` is this process's, without its secrets. */
void stoker_recorder_attach(const char *command, size_t length) {
    recorder_command(command, length);
    if (!is_preloaded) redirect_calls();
}

void stoker_recorder_step(uint64_t samples, uint64_t wait_ns) { recorder_step(samples, wait_ns); }

void stoker_recorder_phase(const void *phase) { recorder_phase(phase); }

void stoker_recorder_summarize(const char **paths, const size_t *offsets, uint32_t window,
                               const char **folders, void *out) {
    recorder_summarize(paths, offsets, window, folders, out);
}
