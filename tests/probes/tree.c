// Usage: tree LOCK BRANCH...
//
// A process tree that is hard to end. Every process of it holds a lock on the
// file LOCK, so the lock is free exactly when none is left. A branch is steps
// joined by `+`, which one child takes in order. "ready" is printed when every
// branch has taken its last. Forks are counted, and every process ends by itself.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LIFE_SECONDS = 600, MOST_FORKS = 400000 };

static pid_t reaper;
static int unready[2];

static pid_t mortal(pid_t forked) {
    if (forked == 0) alarm(LIFE_SECONDS);
    return forked;
}

static void *rest(void *unused) {
    for (;;) pause();
    return unused;
}

static void tire(void) {
    dprintf(1, "tired\n");
    rest(NULL);
}

static void kill_reaper(int unused) {
    (void)unused;
    kill(reaper, SIGKILL);
}

static void leave_an_heir(int unused) {
    (void)unused;
    if (mortal(fork()) != 0) _exit(0);
    signal(SIGTERM, SIG_IGN);
    setsid();
}

static void say_farewell(int unused) {
    (void)unused;
    _exit(write(1, "farewell\n", 9) != 9);
}

static void hop(void) {
    for (int i = 0; i < MOST_FORKS; i++) {
        if (mortal(fork()) > 0) _exit(0);
        setsid();
    }
    tire();
}

static void stream(void) {
    signal(SIGCHLD, SIG_IGN);
    for (int i = 0; i < MOST_FORKS / 20; i++) {
        if (fork() == 0) {
            setsid();
            usleep(100000);
            _exit(0);
        }
        usleep(40000);
    }
    tire();
}

static void keep_reaper_stopped(void) {
    for (int i = 0; i < LIFE_SECONDS * 25 && kill(reaper, SIGSTOP) == 0; i++) usleep(40000);
}

static void take(const char *step) {
    pthread_t thread;
    if (!strcmp(step, "setsid")) setsid();
    else if (!strcmp(step, "deaf")) signal(SIGTERM, SIG_IGN);
    else if (!strcmp(step, "polite")) signal(SIGTERM, say_farewell);
    else if (!strcmp(step, "heir")) signal(SIGTERM, leave_an_heir);
    else if (!strcmp(step, "kill-reaper")) signal(SIGTERM, kill_reaper);
    else if (!strcmp(step, "orphan")) {
        if (mortal(fork()) > 0) _exit(0);
    } else if (!strcmp(step, "child") || !strcmp(step, "clone")) {
        // A clone with no exit signal is hidden from a plain `wait`.
        if (mortal(!strcmp(step, "child") ? fork() : syscall(SYS_clone, 0, 0, 0, 0, 0)) > 0) {
            close(unready[1]);
            rest(NULL);
        }
    } else {
        // The rest are last steps.
        close(unready[1]);
        if (!strcmp(step, "stop")) raise(SIGSTOP);
        else if (!strcmp(step, "hop")) hop();
        else if (!strcmp(step, "stream")) stream();
        else if (!strcmp(step, "stop-reaper")) keep_reaper_stopped();
        // The process then looks like a zombie, and lives.
        else if (!strcmp(step, "thread") && !pthread_create(&thread, NULL, rest, NULL))
            syscall(SYS_exit, 0);
        else dprintf(2, "cannot take the step %s\n", step);
    }
}

int main(int count, char **words) {
    reaper = getppid();
    alarm(LIFE_SECONDS);
    int lock = count > 1 ? open(words[1], O_CREAT | O_RDWR, 0644) : -1;
    if (lock < 0 || flock(lock, LOCK_EX) || pipe(unready)) return perror("tree"), 2;
    for (int i = 2; i < count; i++) {
        if (mortal(fork()) != 0) continue;
        for (char *step = strtok(words[i], "+"); step; step = strtok(NULL, "+")) take(step);
        close(unready[1]);
        rest(NULL);
    }
    close(unready[1]);
    char nothing;
    if (read(unready[0], &nothing, 1) == 0) dprintf(1, "ready\n");
    rest(NULL);
}
