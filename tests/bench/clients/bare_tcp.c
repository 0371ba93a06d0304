/* bare_tcp [HOST]: without HOST, answers one client's short requests with 112 KB from memory.
 * With it, is that client, and prints the replies a second in its best slice. */
#define _GNU_SOURCE
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { REQUEST_BYTES = 48, REPLY_BYTES = 112 << 10, SLICE = 4000, SLICES = 6 };
static char buffer[REPLY_BYTES];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int count, char **words) {
    struct addrinfo *at, wanted = {.ai_family = AF_INET, .ai_flags = AI_PASSIVE};
    int link = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    setsockopt(link, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(link, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (getaddrinfo(count > 1 ? words[1] : NULL, "7000", &wanted, &at)) return 1;
    if (count == 1) {
        if (bind(link, at->ai_addr, at->ai_addrlen) || listen(link, 1)) return 1;
        puts("listening"), fflush(stdout);
        for (link = accept(link, NULL, NULL); recv(link, buffer, REQUEST_BYTES, MSG_WAITALL) > 0;)
            if (write(link, buffer, REPLY_BYTES) != REPLY_BYTES) return 1;
        return 0;
    }
    if (connect(link, at->ai_addr, at->ai_addrlen)) return 1;
    double best = 0;
    for (int slice = 0; slice < SLICES; slice++) {
        double start = now();
        for (int i = 0; i < SLICE; i++)
            if (write(link, buffer, REQUEST_BYTES) < 0 ||
                recv(link, buffer, REPLY_BYTES, MSG_WAITALL) != REPLY_BYTES)
                return 1;
        double rate = SLICE / (now() - start);
        if (rate > best) best = rate;
    }
    printf("%.0f\n", best);
}
