/* first_stat ROOT LIST: how long a new process takes up to its first stat, and a later stat. */
#define _GNU_SOURCE
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FILES = 2000000, PROCESSES = 300, STATS = 1000000, PATH_BYTES = 64 };
static char paths[MAX_FILES][PATH_BYTES];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static double stat_ns(size_t among) {
    struct stat status;
    double start = now();
    for (size_t i = 0; i < STATS; i++)
        if (stat(paths[i % among], &status)) exit(1);
    return (now() - start) / STATS * 1e9;
}

int main(int count, char **words) {
    struct stat status;
    if (count == 2) return stat(words[1], &status) != 0;
    FILE *list = fopen(words[2], "r");
    size_t files = 0;
    for (char name[32]; files < MAX_FILES && fscanf(list, "%31s", name) == 1; files++) {
        size_t place = rand() % (files + 1);
        memmove(paths[files], paths[place], PATH_BYTES);
        snprintf(paths[place], PATH_BYTES, "%s/%s", words[1], name);
    }
    double start = now();
    for (int i = 0; i < PROCESSES; i++) {
        pid_t child;
        int outcome;
        if (posix_spawn(&child, words[0], NULL, NULL, (char *[]){words[0], paths[i], NULL}, environ) ||
            waitpid(child, &outcome, 0) < 0 || outcome)
            return 1;
    }
    double start_us = (now() - start) / PROCESSES * 1e6, scattered_ns = stat_ns(files);
    printf("{\"start_us\": %f, \"stat_ns\": %f, \"scattered_stat_ns\": %f}\n", start_us,
           stat_ns(1000), scattered_ns);
}
