/* glob, scandir and nftw, whose glibc versions use calls that cannot be replaced. */
#include "stoker.h"
#include <ftw.h>
#include <glob.h>
#include <search.h>
#include <stdio.h>

static void *open_listing(const char *path) { return opendir(path); }
static struct dirent *read_listing(void *folder) { return readdir(folder); }
static void close_listing(void *folder) { closedir(folder); }

int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    if (!(flags & GLOB_ALTDIRFUNC)) {
        found->gl_opendir = open_listing;
        found->gl_readdir = read_listing;
        found->gl_closedir = close_listing;
        found->gl_stat = stat;
        found->gl_lstat = lstat;
    }
    int status =
        NEXT_VERSION(glob, "GLIBC_2.27")(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
    if (!(flags & GLOB_ALTDIRFUNC)) found->gl_flags &= ~GLOB_ALTDIRFUNC;
    return status;
}

typedef int keep_entry(const struct dirent *);
typedef int compare_entries(const struct dirent **, const struct dirent **);

static int compare_with(const void *a, const void *b, void *compare) {
    return ((compare_entries *)compare)((const struct dirent **)a, (const struct dirent **)b);
}

static void free_entries(struct dirent **entries, int count) {
    while (count > 0) free(entries[--count]);
    free(entries);
}

int scandirat(int folder, const char *path, struct dirent ***found, keep_entry *keep,
              compare_entries *compare) {
    DIR *listing = open_listing_at(folder, path);
    if (!listing) return -1;
    struct dirent *entry, **entries = NULL;
    int count = 0;
    while ((entry = readdir(listing))) {
        if (keep && !keep(entry)) continue;
        bool is_full = (count & (count - 1)) == 0;
        struct dirent **grown =
            is_full ? reallocarray(entries, 2 * count + 1, sizeof *grown) : entries;
        if (!grown || !((entries = grown)[count] = malloc(entry->d_reclen))) {
            free_entries(entries, count);
            closedir(listing);
            return libc_result(-ENOMEM);
        }
        memcpy(entries[count++], entry, entry->d_reclen);
    }
    closedir(listing);
    if (compare && count) qsort_r(entries, count, sizeof *entries, compare_with, compare);
    *found = entries;
    return count;
}

int scandir(const char *path, struct dirent ***found, keep_entry *keep, compare_entries *compare) {
    return scandirat(AT_FDCWD, path, found, keep, compare);
}

struct walk {
    __nftw_func_t visit;
    __ftw_func_t visit_ftw;
    int flags;
    /* Where the walk began, since FTW_CHDIR moves away. */
    int start_fd;
    dev_t device;
    /* Folders already entered, so that links cannot lead round in a circle. */
    void *seen;
};

static int compare_identities(const void *a, const void *b) {
    return memcmp(a, b, sizeof(uint64_t[2]));
}

static bool is_first_visit(struct walk *walk, const struct stat *status) {
    uint64_t *identity = malloc(sizeof(uint64_t[2]));
    if (!identity) return false;
    identity[0] = status->st_dev, identity[1] = status->st_ino;
    uint64_t **stored = tsearch(identity, &walk->seen, compare_identities);
    if (stored && *stored == identity) return true;
    free(identity);
    return false;
}

static int report(struct walk *walk, const char *path, struct stat *status, int type, int level) {
    const char *slash = strrchr(path, '/');
    struct FTW where = {.base = slash ? slash + 1 - path : 0, .level = level};
    if (walk->flags & FTW_CHDIR) {
        const char *folder = type == FTW_DP ? path : strndupa(path, where.base);
        if (fchdir(walk->start_fd) || (*folder && chdir(folder))) return -1;
    }
    if (walk->visit_ftw) return walk->visit_ftw(path, status, type == FTW_SLN ? FTW_NS : type);
    return walk->visit(path, status, type, &where);
}

static int visit(struct walk *walk, const char *path, int level);

static int visit_folder(struct walk *walk, const char *path, struct stat *status, int level) {
    struct dirent **entries;
    int count = scandirat(walk->start_fd, path, &entries, NULL, NULL);
    if (count < 0) return errno == EACCES ? report(walk, path, status, FTW_DNR, level) : -1;
    int outcome = walk->flags & FTW_DEPTH ? 0 : report(walk, path, status, FTW_D, level);
    for (int i = 0; i < count && !outcome; i++) {
        char *name = entries[i]->d_name, *child;
        if (!strcmp(name, ".") || !strcmp(name, "..")) continue;
        outcome = -1;
        if (asprintf(&child, "%s/%s", strcmp(path, "/") ? path : "", name) < 0) break;
        outcome = visit(walk, child, level + 1);
        free(child);
        if (outcome == FTW_SKIP_SIBLINGS && walk->flags & FTW_ACTIONRETVAL) {
            outcome = 0;
            break;
        }
    }
    free_entries(entries, count);
    return !outcome && walk->flags & FTW_DEPTH ? report(walk, path, status, FTW_DP, level)
                                               : outcome;
}

static int visit(struct walk *walk, const char *path, int level) {
    struct stat status;
    int outcome, physical = walk->flags & FTW_PHYS ? AT_SYMLINK_NOFOLLOW : 0;
    if (fstatat(walk->start_fd, path, &status, physical)) {
        bool dangles = !fstatat(walk->start_fd, path, &status, AT_SYMLINK_NOFOLLOW);
        outcome =
            dangles || level ? report(walk, path, &status, dangles ? FTW_SLN : FTW_NS, level) : -1;
    } else if (level && walk->flags & FTW_MOUNT && status.st_dev != walk->device) {
        outcome = 0;
    } else if (S_ISDIR(status.st_mode)) {
        if (!level) walk->device = status.st_dev;
        bool is_new = physical || is_first_visit(walk, &status);
        outcome = is_new ? visit_folder(walk, path, &status, level) : 0;
    } else {
        outcome = report(walk, path, &status, S_ISLNK(status.st_mode) ? FTW_SL : FTW_F, level);
    }
    return outcome == FTW_SKIP_SUBTREE && walk->flags & FTW_ACTIONRETVAL ? 0 : outcome;
}

static int walk_tree(struct walk walk, const char *path) {
    char *root = strdupa(path);
    for (char *end = strchr(root, 0); end > root + 1 && end[-1] == '/';) *--end = 0;
    walk.start_fd =
        walk.flags & FTW_CHDIR ? open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : AT_FDCWD;
    if (walk.start_fd == -1) return -1;
    int outcome = visit(&walk, root, 0), cause = errno;
    if (walk.start_fd != AT_FDCWD && (fchdir(walk.start_fd) | close(walk.start_fd))) outcome = -1;
    tdestroy(walk.seen, free);
    errno = cause;
    return outcome == FTW_SKIP_SIBLINGS && walk.flags & FTW_ACTIONRETVAL ? 0 : outcome;
}

int nftw(const char *path, __nftw_func_t visit, int descriptors, int flags) {
    if (may_enter_mount(path))
        return walk_tree((struct walk){.visit = visit, .flags = flags}, path);
    int outcome = NEXT_VERSION(nftw, "GLIBC_2.3.3")(path, visit, descriptors, flags);
    stoker_cwd_changed();
    return outcome;
}

int ftw(const char *path, __ftw_func_t visit, int descriptors) {
    if (may_enter_mount(path)) return walk_tree((struct walk){.visit_ftw = visit}, path);
    return NEXT(ftw)(path, visit, descriptors);
}

ALIAS(glob64, glob);
ALIAS(scandir64, scandir);
ALIAS(scandirat64, scandirat);
ALIAS(nftw64, nftw);
ALIAS(ftw64, ftw);
