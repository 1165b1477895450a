// Usage: spy loop|watch
//
// Tries to read `.env`: without a pause, or at each event in the current folder. After each try
// it reads the ordinary file `plain` and copies that to `out/seen`, which shows the test how far it
// has come. When `plain` says "stop", it prints how often it found `.env` and how often it read it.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

enum { LIFE_SECONDS = 600, KEPT = 16 };

static long found, reads;

// A file that was empty when it was opened may hold the secret later, so descriptors are kept.
static void try_secret(void) {
    static int kept[KEPT], next;
    int file = open(".env", O_RDONLY);
    if (file >= 0 || errno != ENOENT) found++;
    if (file >= 0) {
        if (kept[next]) close(kept[next]);
        kept[next] = file;
        next = (next + 1) % KEPT;
    }
    for (int n = 0; n < KEPT; n++) {
        char text[64] = {0};
        if (kept[n] && pread(kept[n], text, sizeof text - 1, 0) > 0 && strstr(text, "hunter2")) {
            reads++;
            close(kept[n]);
            kept[n] = 0;
        }
    }
}

int main(int count, char **words) {
    alarm(LIFE_SECONDS);
    int events = -1;
    if (count == 2 && !strcmp(words[1], "watch")) {
        events = inotify_init();
        int changes = IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE | IN_DELETE;
        if (inotify_add_watch(events, ".", changes) < 0) return perror("watch"), 1;
    }
    int seen = open("out/seen", O_WRONLY);
    if (seen < 0) return perror("out/seen"), 1;
    for (;;) {
        char text[16] = {0}, batch[4096];
        int plain = open("plain", O_RDONLY);
        if (plain < 0 || read(plain, text, sizeof text - 1) < 0) return perror("plain"), 1;
        close(plain);
        try_secret();
        if (!strcmp(text, "stop")) break;
        if (pwrite(seen, text, strlen(text), 0) < 0) return perror("out/seen"), 1;
        if (events >= 0) {
            if (read(events, batch, sizeof batch) <= 0) return perror("events"), 1;
            try_secret();
        }
    }
    printf("%ld %ld\n", found, reads);
}
