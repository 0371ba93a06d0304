/* Prints what `top` returns, from the library that an argument names if it was not linked in. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

#ifdef LINKED
int top(void);
#endif

static int print_name(struct dl_phdr_info *file, size_t size, void *unused) {
    (void)size, (void)unused;
    return fprintf(stderr, "loaded %s\n", file->dlpi_name) < 0;
}

int main(int count, char **words) {
#ifdef LINKED
    (void)count, (void)words;
    printf("%d\n", top());
#else
    for (int n = 1; n < count; n++) {
        void *library = dlopen(words[n], RTLD_NOW);
        if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
        printf("%d\n", ((int (*)(void))dlsym(library, "top"))());
        if (n + 1 == count) break;
        dlclose(library);
        if (dlopen(words[n], RTLD_NOW | RTLD_NOLOAD)) puts("still loaded");
    }
#endif
    return dl_iterate_phdr(print_name, NULL);
}
