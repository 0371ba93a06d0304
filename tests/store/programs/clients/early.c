/* A library whose constructor makes one call, $CALL, on $TARGET, and prints the digit that it finds.
 * That comes before the constructor of any preloaded library. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *target;
static pthread_barrier_t together;

static int digit_in(int fd) {
    char digit;
    return read(fd, &digit, 1) == 1 ? digit - '0' : -1;
}

static int digit_from(void *library) { return library ? ((int (*)(void))dlsym(library, "top"))() : -1; }

static void *race(void *unused) {
    (void)unused;
    pthread_barrier_wait(&together);
    return (void *)(long)digit_in(open(target, O_RDONLY));
}

static int least_of_threads(void) {
    pthread_t threads[8];
    long least = 9, found;
    pthread_barrier_init(&together, NULL, 8);
    for (int n = 0; n < 8; n++) pthread_create(threads + n, NULL, race, NULL);
    for (int n = 0; n < 8; n++)
        if (pthread_join(threads[n], (void **)&found) || found < least) least = found;
    return least;
}

static int call(const char *name) {
    char *argv[] = {target, NULL}, *nothing[] = {NULL};
    struct stat status;
    int code;
    if (!strcmp(name, "open")) return digit_in(open(target, O_RDONLY));
    if (!strcmp(name, "syscall")) return digit_in(syscall(SYS_openat, AT_FDCWD, target, O_RDONLY));
    if (!strcmp(name, "threads")) return least_of_threads();
    if (!strcmp(name, "fopen")) return fgetc(fopen(target, "r")) - '0';
    if (!strcmp(name, "stat")) return stat(target, &status) ? -1 : status.st_size;
    if (!strcmp(name, "dlopen")) return digit_from(dlopen(target, RTLD_NOW));
    if (!strcmp(name, "dlmopen")) return digit_from(dlmopen(LM_ID_NEWLM, target, RTLD_NOW));
    if (!strcmp(name, "write")) return pwrite(open(target, O_WRONLY), "8", 1, 0);
    if (!strcmp(name, "exec")) return execve(target, argv, nothing);
    if (!strcmp(name, "spawn") && !posix_spawn(&code, target, NULL, NULL, argv, nothing)) {
        wait(&code);
        exit(code);
    }
    return -1;
}

__attribute__((constructor)) static void start(void) {
    target = getenv("TARGET");
    printf("%d\n", call(getenv("CALL")));
}
