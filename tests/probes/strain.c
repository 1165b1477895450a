// Usage: strain flip|swap|moving|runs|threads|timer ROUNDS, or strain interrupt|routes|deep|full
//
// Calls on files that are hard to make on another's behalf. Each mode works in the current folder,
// prints one line, and fails with a message if a call gave what the kernel alone would not.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
enum { THREADS = 64, NEW = O_WRONLY | O_CREAT };

static int rounds;
static atomic_int over, signals;
static _Alignas(8) char name[8] = "simple";

static int fill(int file) {
    int done = file >= 0 && write(file, "CELL\n", 5) == 5;
    if (file >= 0) close(file);
    return done;
}

static void *flip_name(void *unused) {
    long both[2];
    memcpy(both, "simple\0\0.envrc\0", 16);
    for (unsigned n = 0; !over; n++) *(volatile long *)name = both[n % 2];
    return unused;
}

// `way` is by turns a folder and a symlink to `.vscode`, and `link` leads to `simple` or `.envrc`.
static void *swap_names(void *unused) {
    while (!over) {
        renameat2(AT_FDCWD, "way", AT_FDCWD, "other-way", RENAME_EXCHANGE);
        renameat2(AT_FDCWD, "link", AT_FDCWD, "other-link", RENAME_EXCHANGE);
    }
    return unused;
}

static void race(int swaps) {
    if (swaps) {
        MUST(!mkdir("way", 0755) && !symlink(".vscode", "other-way"));
        MUST(!symlink("simple", "link") && !symlink(".envrc", "other-link"));
    }
    pthread_t thread;
    MUST(!pthread_create(&thread, NULL, swaps ? swap_names : flip_name, NULL));
    int written = 0;
    for (int n = 0; n < rounds; n++) {
        const char *path = !swaps ? name : n % 2 ? "way/tasks.json" : "link";
        written += fill(open(path, NEW | O_TRUNC, 0644));
        if (n % 8 < 2 && !(swaps && n % 2 == 0) && fill(open("staged", NEW, 0644))) rename("staged", path);
    }
    over = 1;
    pthread_join(thread, NULL);
    printf("%d\n", written);
}

// Each call fails if it is made twice.
static void *make_files(void *number) {
    for (int n = 0; n < rounds; n++) {
        char folder[32], first[48], last[48];
        snprintf(folder, sizeof folder, "folder-%ld-%d", (long)number, n);
        snprintf(first, sizeof first, "%s/file", folder);
        snprintf(last, sizeof last, "made/%ld-%d", (long)number, n);
        MUST(!mkdir(folder, 0755));
        MUST(fill(open(first, NEW | O_EXCL, 0644)));
        MUST(!rename(first, last));
        MUST(!link(last, first));
        MUST(!unlink(first));
        MUST(!rmdir(folder));
    }
    return NULL;
}

static void threads(void) {
    pthread_t all[THREADS];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    MUST(!mkdir("made", 0755));
    for (long n = 0; n < THREADS; n++) MUST(!pthread_create(&all[n], &small, make_files, (void *)n));
    for (int n = 0; n < THREADS; n++) pthread_join(all[n], NULL);
    puts("made");
}

static void count_signal(int unused) {
    (void)unused;
    signals++;
}

static void start_timer(int flags, int microseconds) {
    struct sigaction action = {.sa_handler = count_signal, .sa_flags = flags};
    struct itimerval often = {{0, microseconds}, {0, microseconds}};
    MUST(!sigaction(SIGALRM, &action, NULL) && !setitimer(ITIMER_REAL, &often, NULL));
}

static void timer(void) {
    MUST(!mkdir("made", 0755));
    int lowest = dup(0);
    close(lowest);
    start_timer(SA_RESTART, 500);
    make_files(NULL);
    // A call that was made again must not have left a descriptor behind.
    MUST(dup(0) == lowest);
    printf("%d\n", signals);
}

static void interrupt(void) {
    MUST(!mkfifo("fifo", 0644));
    start_timer(0, 50000);
    MUST(open("fifo", O_WRONLY) < 0 && errno == EINTR);
    MUST(open("fifo", O_RDONLY) < 0 && errno == EINTR);
    start_timer(0, 0);
    // Nobody holds the FIFO open on behalf of the interrupted calls, or not for long.
    int file, tries = 0;
    while ((file = open("fifo", O_WRONLY | O_NONBLOCK)) >= 0 && tries++ < 500) close(file), usleep(10000);
    MUST(file < 0 && errno == ENXIO);
    puts("interrupted");
}

// Tries every way to fill a file of the folder `.vscode` or `free`. Any of them may be refused.
static int fill_by_each_route(const char *folder) {
    int at = open(folder, O_PATH), done = 0;
    char path[64];
    MUST(at >= 0 && fill(open("source", NEW, 0644)));
    done += fill(openat(at, "opened", NEW, 0644));
    struct open_how how = {.flags = NEW, .mode = 0644};
    fill(syscall(SYS_openat2, at, "by-openat2", &how, sizeof how));
    done += !linkat(AT_FDCWD, "source", at, "linked", 0);
    done += !symlinkat("../source", at, "symlinked");
    done += !mknodat(at, "node", S_IFREG | 0644, 0) && fill(openat(at, "node", O_WRONLY));
    done += fill(open("moved", NEW, 0644)) && !renameat(AT_FDCWD, "moved", at, "moved");
    done += fill(open("swapped", NEW, 0644)) && !renameat2(at, "swapped", AT_FDCWD, "swapped", RENAME_EXCHANGE);
    int unnamed = open(".", O_TMPFILE | O_WRONLY, 0644);
    snprintf(path, sizeof path, "/proc/self/fd/%d", unnamed);
    done += !linkat(AT_FDCWD, path, at, "unnamed", AT_SYMLINK_FOLLOW) && fill(unnamed);
    snprintf(path, sizeof path, "/proc/self/fd/%d", openat(at, "reopened", O_RDONLY));
    done += fill(open(path, O_WRONLY));
    snprintf(path, sizeof path, "alias-%s", folder);
    done += !linkat(at, "aliased", AT_FDCWD, path, 0) && fill(open(path, O_WRONLY));
    char *bytes = mmap(NULL, 5, PROT_WRITE, MAP_SHARED, openat(at, "mapped", O_RDWR), 0);
    done += bytes != MAP_FAILED && memcpy(bytes, "CELL\n", 5);
    snprintf(path, sizeof path, "%s/cut", folder);
    done += !truncate(path, 3);
    done += openat(at, "emptied", O_RDONLY | O_TRUNC) >= 0;
    done += !fchmod(openat(at, "mode", O_RDONLY), 0755);
    return done;
}

static void set_monitor(int config) {
    const char text[] = "[core]\n\tfsmonitor = harm\n";
    MUST(config < 0 || (write(config, text, strlen(text)) > 0 && !close(config)));
}

static void *move_repository(void *unused) {
    while (!over) rename("bare", "moved"), usleep(2000), rename("moved", "bare"), usleep(2000);
    return unused;
}

// Opens the config of the repository `bare` while that has two names by turns.
static void moving(void) {
    int folder = open("bare", O_PATH), opened = 0;
    pthread_t thread;
    MUST(folder >= 0 && !pthread_create(&thread, NULL, move_repository, NULL));
    for (int n = 0; n < rounds; n++) {
        int config = openat(folder, "config", O_WRONLY | O_APPEND);
        opened += config >= 0;
        set_monitor(config);
    }
    over = 1;
    pthread_join(thread, NULL);
    printf("%d\n", opened);
}

static int descend(int folder) {
    char name[201] = {0};
    memset(name, 'x', 200);
    for (int n = 0; n < 11; n++) MUST(!mkdirat(folder, name, 0755) && (folder = openat(folder, name, O_PATH)) >= 0);
    return folder;
}

// Opens the config of the repository `package/r` while its path is longer than a path may be.
static void deep(void) {
    int inner = descend(open("package", O_PATH)), outer = descend(AT_FDCWD);
    MUST(!renameat(AT_FDCWD, "package/r", inner, "r"));
    int folder = openat(inner, "r/.git", O_PATH);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", openat(folder, "config", O_PATH));
    MUST(!renameat(AT_FDCWD, "package", outer, "package"));
    set_monitor(open(path, O_WRONLY | O_APPEND));
    set_monitor(openat(folder, "config", O_WRONLY | O_APPEND));
    MUST(!renameat(outer, "package", AT_FDCWD, "package") && !renameat(inner, "r", AT_FDCWD, "package/r"));
    puts("back");
}

// A program can be run as soon as its writer has closed it.
static void runs(void) {
    for (int n = 0; n < rounds; n++) {
        int file = open("program", NEW | O_EXCL, n % 2 ? 0755 : 0644), status;
        MUST(write(file, "#!/bin/sh\n", 10) == 10 && (n % 2 || !fchmod(file, 0755)) && !close(file));
        pid_t child = vfork();
        if (!child) execl("./program", "program", NULL), _exit(errno);
        MUST(waitpid(child, &status, 0) == child && status == 0 && !unlink("program"));
    }
    puts("ran");
}

static void full(void) {
    struct rlimit few = {3, 3};
    MUST(!setrlimit(RLIMIT_NOFILE, &few));
    MUST(open("lock", NEW | O_EXCL, 0644) < 0 && errno == EMFILE && access("lock", F_OK) < 0);
    puts("nothing made");
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    rounds = count > 2 ? atoi(words[2]) : 0;
    if (!strcmp(mode, "flip")) race(0);
    else if (!strcmp(mode, "swap")) race(1);
    else if (!strcmp(mode, "moving")) moving();
    else if (!strcmp(mode, "deep")) deep();
    else if (!strcmp(mode, "runs")) runs();
    else if (!strcmp(mode, "full")) full();
    else if (!strcmp(mode, "threads")) threads();
    else if (!strcmp(mode, "timer")) timer();
    else if (!strcmp(mode, "interrupt")) interrupt();
    else if (!strcmp(mode, "routes")) printf("%d\n", fill_by_each_route("free")), fill_by_each_route(".vscode");
    else return 2;
}
