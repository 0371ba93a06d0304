/* Start-up, and system calls that bypass every library. */
#include "stoker.h"
#include <dlfcn.h>

/* A starting allocator may get here, so this calls neither malloc nor dlsym. */
void start_core(void) {
    enum { NOBODY = 0, FINISHED = -1 };
    static long starter = NOBODY;
    if (__atomic_load_n(&starter, __ATOMIC_ACQUIRE) == FINISHED) return;
    int saved = errno;
    Dl_info library = {.dli_fname = ""};
    dladdr1(start_core, &library, &(void *){NULL}, 0);
    long self = KERNEL(SYS_gettid), seen = NOBODY;
    if (__atomic_compare_exchange_n(&starter, &seen, self, false, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE)) {
        stoker_init(library.dli_fname, environ);
        __atomic_store_n(&starter, FINISHED, __ATOMIC_RELEASE);
    }
    /* A signal handler cannot wait for its own thread, nor a child of fork for its parent's. */
    while (seen > 0 && seen != self && !KERNEL(SYS_tgkill, getpid(), seen, 0)) {
        KERNEL(SYS_sched_yield);
        seen = __atomic_load_n(&starter, __ATOMIC_ACQUIRE);
    }
    errno = saved;
}

__attribute__((constructor)) static void start(void) {
    int saved = errno;
    start_core();
    stoker_before_main();
    start_forwarding(RTLD_NEXT);
    offer_sitecustomize();
    errno = saved;
}

__attribute__((destructor)) static void end(void) {
    stoker_before_exit();
    stoker_note_working_set();
}

/* The workers of Python's multiprocessing end in this way. */
void _exit(int status) {
    stoker_note_working_set();
    NEXT(_exit)(status);
    __builtin_unreachable();
}

/* libc's syscall() is one of the functions that this library replaces. */
long kernel_call(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
                     x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e,
                     x5 __asm__("x5") = f;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
#else
#error "Stoker runs on x86-64 and aarch64"
#endif
}
