// Uses a fixed amount of something, prints "full", and keeps it until its input ends.
//
//   glutton private|shared|thread PROCESSES MIB   each process fills MIB, one after another
//   glutton memfd|segment PROCESSES MIB           the same, in shared memory that is left unmapped
//   glutton mapped-memfd|mapped-segment|mapped-file PROCESSES MIB   all map the same MIB
//   glutton forks COUNT                           fails at the first fork that is refused
//   glutton cpu MILLISECONDS
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <time.h>
#include <unistd.h>

// Microseconds for each MiB of shared memory, since the choice of a victim is sampled.
#define PACE 10000

static const char *what;
static char *common;
static size_t bytes;
static int sharing = MAP_PRIVATE;
static int filled[2];

static void keep(void) {
    char byte;
    while (read(0, &byte, 1) > 0) {}
    _exit(0);
}

static void touch(char *memory, size_t length) {
    if (memory == MAP_FAILED) _exit(2);
    for (size_t at = 0; at < length; at += 4096) memory[at] = 1;
}

static char *map_common(void) {
    if (!strcmp(what, "mapped-segment")) {
        int id = shmget(IPC_PRIVATE, bytes, 0600);
        char *memory = shmat(id, NULL, 0);
        shmctl(id, IPC_RMID, NULL);
        return memory;
    }
    int file = strcmp(what, "mapped-file") ? memfd_create("glutton", 0)
                                           : open("/dev/shm", O_TMPFILE | O_RDWR, 0600);
    if (ftruncate(file, bytes)) _exit(2);
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static void *fill(void *unused) {
    if (common) {
        touch(common, bytes);
    } else if (!strcmp(what, "memfd")) {
        int file = memfd_create("glutton", 0);
        for (size_t at = 0; at < bytes; at += 1 << 20, usleep(PACE)) {
            if (posix_fallocate(file, at, 1 << 20)) _exit(2);
        }
    } else if (!strcmp(what, "segment")) {
        int id = shmget(IPC_PRIVATE, bytes, 0600);
        for (size_t at = 0; at < bytes; at += 1 << 20, usleep(PACE)) {
            char *memory = shmat(id, NULL, 0);
            touch(memory == MAP_FAILED ? memory : memory + at, 1 << 20);
            shmdt(memory);
        }
    } else {
        touch(mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0), bytes);
    }
    if (write(filled[1], "", 1) == 1) keep();
    return unused;
}

int main(int count, char **words) {
    if (count < 3 || pipe(filled)) return 2;
    what = words[1];
    int amount = atoi(words[2]);
    bytes = count > 3 ? (size_t)atoi(words[3]) << 20 : 0;
    if (!strcmp(what, "shared")) sharing = MAP_SHARED;
    if (!strncmp(what, "mapped-", 7)) common = map_common();
    if (!strcmp(what, "cpu")) {
        while (clock() < amount * (CLOCKS_PER_SEC / 1000)) {}
        amount = 0;
    }
    for (int i = 0; i < amount; i++) {
        pid_t child = fork();
        if (child < 0) return dprintf(2, "refused after %d forks\n", i), 1;
        if (child == 0 && !bytes) keep();
        if (child == 0 && !strcmp(what, "thread")) {
            // Without its first thread, a process shows no memory in its own /proc files.
            pthread_t thread;
            pthread_create(&thread, NULL, fill, NULL);
            pthread_exit(NULL);
        }
        if (child == 0) fill(NULL);
        char byte;
        if (bytes && read(filled[0], &byte, 1) != 1) return 2;
        // As a build starts its compilers. The choice of a victim is sampled, so it takes a moment.
        if (bytes) usleep(15000);
    }
    dprintf(1, "full\n");
    keep();
}
