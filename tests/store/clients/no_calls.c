/* no_calls FILE: prints a small file, having read it again with all but write and exit forbidden. */
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **words) {
    char text[100];
    long length = 0;
    for (int pass = 0; pass < 2 && count == 2; pass++) {
#ifndef PLAIN
        if (pass && prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)) return 2;
#endif
        struct stat status;
        int fd = open(words[1], O_RDONLY);
        if (fstat(fd, &status) || (length = read(fd, text, sizeof text)) < 0 || close(fd)) return 1;
    }
    syscall(SYS_exit, write(1, text, length) != length);
}
