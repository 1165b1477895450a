// Preloaded into the brain, it notes which functions run. $PROBE_FUNCTIONS lists their offsets, in
// hex. Each gets a breakpoint that is taken once, and its offset is appended to $PROBE_HITS.
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

static unsigned char *base, *original;
static int hits;

static void taken(int signal, siginfo_t *info, void *context) {
    greg_t *next = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    size_t offset = (unsigned char *)--*next - base;
    base[offset] = original[offset];
    if (write(hits, &offset, sizeof offset) < 0) abort();
}

// The program comes first.
static int open_code(struct dl_phdr_info *program, size_t size, void *unused) {
    base = (unsigned char *)program->dlpi_addr;
    for (const ElfW(Phdr) *part = program->dlpi_phdr; part < program->dlpi_phdr + program->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
        size_t start = part->p_vaddr & ~4095UL, end = part->p_vaddr + part->p_memsz;
        original = malloc(end);
        memcpy(original + start, base + start, end - start);
        if (mprotect(base + start, end - start, PROT_READ | PROT_WRITE | PROT_EXEC)) abort();
    }
    return 1;
}

__attribute__((constructor)) static void arm(void) {
    FILE *functions = fopen(getenv("PROBE_FUNCTIONS"), "r");
    hits = open(getenv("PROBE_HITS"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = taken, .sa_flags = SA_SIGINFO}, NULL);
    dl_iterate_phdr(open_code, NULL);
    for (size_t offset; fscanf(functions, "%zx", &offset) == 1;) base[offset] = 0xcc;
    fclose(functions);
    unsetenv("LD_PRELOAD");
}
