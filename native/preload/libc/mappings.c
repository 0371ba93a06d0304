/* Mappings. The core must know what becomes of those that it has made, in order to move them. */
#include "stoker.h"
#include <sys/mman.h>

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
    int file = flags & MAP_ANONYMOUS ? -1 : fd;
    bool writes = protection & PROT_WRITE && flags & MAP_SHARED;
    if (flags & MAP_FIXED) stoker_before_remap(address, length, true);
    return (void *)SERVE(or_else(stoker_mmap(address, length, protection, flags, file, offset),
                                 stoker_before_mapping(file, writes)),
                         ONCE_STARTED(NEXT(mmap)(address, length, protection, flags, fd, offset),
                                      SYS_mmap, address, length, protection, flags, fd, offset));
}

int munmap(void *address, size_t length) {
    stoker_before_remap(address, length, true);
    return ONCE_STARTED(NEXT(munmap)(address, length), SYS_munmap, address, length);
}

int mprotect(void *address, size_t length, int protection) {
    stoker_before_remap(address, length, false);
    return ONCE_STARTED(NEXT(mprotect)(address, length, protection), SYS_mprotect, address, length,
                        protection);
}

void *mremap(void *address, size_t length, size_t new_length, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void *target = flags & ~MREMAP_MAYMOVE ? va_arg(rest, void *) : NULL;
    va_end(rest);
    stoker_before_remap(address, length, false);
    if (flags & MREMAP_FIXED) stoker_before_remap(target, new_length, true);
    return (void *)ONCE_STARTED(NEXT(mremap)(address, length, new_length, flags, target), SYS_mremap,
                                address, length, new_length, flags, target);
}

ALIAS(mmap64, mmap);
