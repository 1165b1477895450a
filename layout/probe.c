// Usage: probe PROGRAM COMMAND...
//
// Runs COMMAND and notes which functions of PROGRAM run in it, in any process whose file has that
// name. PROGRAM.functions lists their offsets, in hex. Each gets a breakpoint that a process takes
// once, and its offset is appended to PROGRAM.hits.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BREAKPOINT = 0xcc, LARGEST = 64 << 20, MOST_FUNCTIONS = 1 << 18 };

static const char *name;
static size_t functions[MOST_FUNCTIONS], count;
static unsigned char original[LARGEST];

static FILE *open_file(const char *folder, pid_t pid, const char *end, const char *mode) {
    char *path;
    int length = pid ? asprintf(&path, "%s/%d/%s", folder, pid, end) : asprintf(&path, "%s.%s", folder, end);
    if (length < 0) abort();
    FILE *file = fopen(path, mode);
    free(path);
    return file;
}

// Where the program lies in this process, or 0 if it runs another.
static size_t base_of(pid_t pid) {
    FILE *maps = open_file("/proc", pid, "maps", "r");
    size_t base = 0;
    for (char line[4096]; maps && !base && fgets(line, sizeof line, maps);) {
        char *last = strrchr(strtok(line, "\n"), '/');
        if (last && !strcmp(last + 1, name)) base = strtoul(line, NULL, 16);
    }
    if (maps) fclose(maps);
    return base;
}

// Returns the byte that was there.
static unsigned char put(pid_t pid, size_t address, unsigned char byte) {
    long word = ptrace(PTRACE_PEEKTEXT, pid, address, 0);
    ptrace(PTRACE_POKETEXT, pid, address, (word & ~0xffL) | byte);
    return word;
}

static void arm(pid_t pid) {
    size_t base = base_of(pid);
    for (size_t at = 0; base && at < count; at++) original[functions[at]] = put(pid, base + functions[at], BREAKPOINT);
}

static void taken(pid_t pid, FILE *hits) {
    struct user_regs_struct registers;
    size_t base = base_of(pid);
    if (!base || ptrace(PTRACE_GETREGS, pid, 0, &registers)) return;
    size_t offset = --registers.rip - base;
    put(pid, registers.rip, original[offset]);
    ptrace(PTRACE_SETREGS, pid, 0, &registers);
    fprintf(hits, "%016zx\n", offset);
}

int main(int total, char **words) {
    name = basename(words[1]);
    FILE *list = open_file(words[1], 0, "functions", "re"), *hits = open_file(words[1], 0, "hits", "ae");
    while (count < MOST_FUNCTIONS && fscanf(list, "%zx", &functions[count]) == 1) count++;
    pid_t command = fork();
    if (!command) {
        raise(SIGSTOP);
        execvp(words[2], words + 2);
        _exit(127);
    }
    int status, outcome = 1;
    waitpid(command, &status, WUNTRACED);
    long follow = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
    if (ptrace(PTRACE_SEIZE, command, 0, follow | PTRACE_O_EXITKILL)) abort();
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
        if (pid == command && WIFEXITED(status)) outcome = WEXITSTATUS(status);
        if (!WIFSTOPPED(status)) continue;
        int event = status >> 16, signal = event ? 0 : WSTOPSIG(status);
        if (event == PTRACE_EVENT_EXEC) arm(pid);
        if (signal == SIGTRAP) taken(pid, hits);
        ptrace(PTRACE_CONT, pid, 0, signal == SIGTRAP ? 0 : signal);
    }
    return outcome;
}
