/* outside ROOT LIST: reads the same files through the preloaded library and straight through libc,
 * in alternating slices of one process, so that the machine's drift cancels. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

enum { FILES = 100000, SLICE = 250, PASSES = 4 };
static char *paths[FILES], buffer[1 << 16];

static double read_slice(void *library, char **slice) {
    int (*open_file)(const char *, int, ...) = dlsym(library, "open");
    int (*stat_file)(int, struct stat *) = dlsym(library, "fstat");
    long (*read_file)(int, void *, size_t) = dlsym(library, "read");
    int (*close_file)(int) = dlsym(library, "close");
    struct timespec start, end;
    if (!stat_file) fputs("this needs glibc 2.33\n", stderr), exit(1);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < SLICE; i++) {
        struct stat status;
        int fd = open_file(slice[i], O_RDONLY);
        if (stat_file(fd, &status) || read_file(fd, buffer, sizeof buffer) < 0 || close_file(fd)) exit(1);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec;
}

int main(int count, char **words) {
    FILE *list = count == 3 ? fopen(words[2], "r") : NULL;
    char name[64];
    for (int i = 0; i < FILES; i++) {
        int place = rand() % (i + 1);
        paths[i] = paths[place];
        if (!list || fscanf(list, "%63s", name) != 1) return 1;
        if (asprintf(&paths[place], "%s/%s", words[1], name) < 0) return 1;
    }
    void *ways[] = {RTLD_DEFAULT, dlopen("libc.so.6", RTLD_NOW)};
    if (dlsym(ways[0], "open") == dlsym(ways[1], "open")) return fputs("no preload\n", stderr), 1;
    double total_ns[2] = {0};
    for (int pass = 0; pass < PASSES; pass++)
        for (int slice = 0; slice < FILES / SLICE; slice++)
            total_ns[(pass + slice) % 2] += read_slice(ways[(pass + slice) % 2], paths + slice * SLICE);
    double each = FILES * PASSES / 2;
    printf("{\"with\": %f, \"without\": %f}\n", total_ns[0] / each, total_ns[1] / each);
}
