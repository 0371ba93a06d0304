/* Reading folders. */
#include "stoker.h"
#include <stddef.h>

/* glibc's DIR starts with its descriptor, which is never negative. */
enum { MARK = -0x53746f6b };

struct listing {
    int mark;
    int fd;
    struct dirent entry;
    /* A buffered folder has a real descriptor, but during a backlog the core gives its entries. */
    char *entries;
    long bytes, position;
};

static struct listing *as_listing(DIR *folder) {
    struct listing *listing = (struct listing *)folder;
    return listing && listing->mark == MARK ? listing : NULL;
}

DIR *fdopendir(int fd) {
    struct stat status;
    struct listing found = {.mark = MARK, .fd = fd};
    long answer = stoker_check_fd(fd);
    if (answer == 0) answer = or_else(stoker_fstat(fd, &status), kernel_call(SYS_fstat, fd, (long)&status, 0, 0, 0, 0));
    if (answer == PASS && (found.bytes = stoker_list_output(fd, &found.entries)) == PASS)
        return NEXT(fdopendir)(fd);
    if (answer != PASS && libc_result(answer < 0 || S_ISDIR(status.st_mode) ? answer : -ENOTDIR) < 0)
        return NULL;
    struct listing *listing = malloc(sizeof *listing);
    if (listing) *listing = found;
    else if (found.entries) stoker_free_entries(found.entries, found.bytes);
    return (DIR *)listing;
}

DIR *open_listing_at(int folder, const char *path) {
    enum { FLAGS = O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NONBLOCK };
    int fd;
    {
        PATH_ARG(at, folder, path);
        at.follows_outside_link = true;
        fd = SERVE(stoker_open(&at, FLAGS), forget_stale(NEXT(openat)(at.folder, at.path, FLAGS)));
    }
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing && fd >= 0) close(fd);
    return listing;
}

DIR *opendir(const char *path) { return open_listing_at(AT_FDCWD, path); }

static struct dirent *next_buffered(struct listing *listing) {
    if (listing->position < 0 || listing->position >= listing->bytes) return NULL;
    const char *next = listing->entries + listing->position;
    memcpy(&listing->entry, next, offsetof(struct dirent, d_name));
    strcpy(listing->entry.d_name, next + offsetof(struct dirent, d_name));
    listing->position = listing->entry.d_off;
    return &listing->entry;
}

struct dirent *readdir(DIR *folder) {
    struct listing *listing = as_listing(folder);
    while (!listing) {
        struct dirent *entry = NEXT(readdir)(folder);
        if (!entry || *entry->d_name != '.' || !stoker_is_own_draft(entry->d_name)) return entry;
    }
    if (listing->entries) return next_buffered(listing);
    long found = SERVE(stoker_next_entry(listing->fd, &listing->entry), libc_result(-EBADF));
    return found > 0 ? &listing->entry : NULL;
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
int readdir_r(DIR *folder, struct dirent *entry, struct dirent **found) {
    if (!as_listing(folder)) return NEXT(readdir_r)(folder, entry, found);
    struct dirent *next = readdir(folder);
    *found =
        next ? memcpy(entry, next, next->d_name + strlen(next->d_name) + 1 - (char *)next) : NULL;
    return 0;
}

int dirfd(DIR *folder) { return as_listing(folder) ? as_listing(folder)->fd : NEXT(dirfd)(folder); }

long telldir(DIR *folder) {
    struct listing *listing = as_listing(folder);
    if (!listing) return NEXT(telldir)(folder);
    return listing->entries ? listing->position : lseek(listing->fd, 0, SEEK_CUR);
}

void seekdir(DIR *folder, long position) {
    struct listing *listing = as_listing(folder);
    if (!listing) NEXT(seekdir)(folder, position);
    else if (listing->entries) listing->position = position;
    else lseek(listing->fd, position, SEEK_SET);
}

void rewinddir(DIR *folder) {
    if (as_listing(folder)) seekdir(folder, 0);
    else NEXT(rewinddir)(folder);
}

int closedir(DIR *folder) {
    struct listing *listing = as_listing(folder);
    if (!listing) return NEXT(closedir)(folder);
    int fd = listing->fd;
    if (listing->entries) stoker_free_entries(listing->entries, listing->bytes);
    free(listing);
    return close(fd);
}

ssize_t getdents64(int fd, void *out, size_t size) {
    struct dirent entry = {0};
    size_t used = 0;
    long answer, position = stoker_seek(fd, 0, SEEK_CUR);
    for (; (answer = stoker_next_entry(fd, &entry)) > 0; position = entry.d_off) {
        if (entry.d_reclen > size - used) {
            stoker_seek(fd, position, SEEK_SET);
            return used ? (long)used : libc_result(-EINVAL);
        }
        memcpy((char *)out + used, &entry, entry.d_reclen);
        used += entry.d_reclen;
    }
    if (answer == PASS) stoker_before_kernel_listing(fd);
    return answer == PASS ? KERNEL(SYS_getdents64, fd, out, size)
                          : libc_result(on_success(answer, used));
}

ALIAS(readdir64, readdir);
ALIAS(readdir64_r, readdir_r);
