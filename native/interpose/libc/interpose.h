/* What the C files of the preload library and of the recorder share. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

_Static_assert(sizeof(long) == 8, "each function stands in for its 64-bit variant too");

/* Older headers lack these. */
enum { SYS_CLOSE_RANGE = 436, CLOSE_RANGE_ONLY_CLOEXEC = 4 };

/* Exports the function `name` as `alias` too. */
#define ALIAS(alias, name) __asm__(".globl " #alias "\n.set " #alias ", " #name)

/* The optional last argument of open and openat. */
#define MODE_AFTER(flags)                                                   \
    ({                                                                      \
        mode_t given = 0;                                                   \
        if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) {        \
            va_list rest;                                                   \
            va_start(rest, flags);                                          \
            given = va_arg(rest, mode_t);                                   \
            va_end(rest);                                                   \
        }                                                                   \
        given;                                                              \
    })

/* One use of NEXT. The linker gathers them into an array. */
struct next_definition {
    void *address;
    const char *name, *version;
};

#pragma GCC visibility push(hidden)
/* False until start_forwarding has run. Before that, dlsym could re-enter a starting allocator. */
extern bool has_started;
/* Looks up every use of NEXT in a dlsym handle, so that no signal handler has to. */
void start_forwarding(void *handle);
/* The definition that the program would call without this library, or null. */
void *find_next(const char *name, const char *version);
void *resolve_next(struct next_definition *);
/* Puts the folder of Stoker's sitecustomize first on a Python's path. That is done as each one
 * starts, since job scripts often set PYTHONPATH anew. */
void offer_sitecustomize(void);
/* Each library defines this. It runs in the parent. */
void prepare_for_vfork(void);
/* And these, which do around _Fork what its handlers do around fork. */
void prepare_for_bare_fork(void);
void resume_after_bare_fork(void);
#pragma GCC visibility pop

/* The function `name` of the next library, to which a call is forwarded. */
#define NEXT(name) NEXT_VERSION(name, NULL)
#define NEXT_VERSION(name, version) NEXT_NAMED(name, #name, version)
#define NEXT_NAMED(function, name, version)                                                   \
    ({                                                                                        \
        static struct next_definition next                                                    \
            __attribute__((section("next_definitions"), aligned(8))) = {NULL, name, version}; \
        void *address = __atomic_load_n(&next.address, __ATOMIC_RELAXED);                     \
        (__typeof__(&function))(address || has_started ? address : resolve_next(&next));      \
    })
