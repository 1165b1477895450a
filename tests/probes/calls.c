// Usage: calls FOLDER
//
// Makes FOLDER, makes many calls on files in it, and prints what each gave. The output names
// nothing that differs between two runs, so a run in a cell can be compared with one outside.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>

#define TRY(call) report(#call, (call))
enum { NEW = O_WRONLY | O_CREAT };

static int report(const char *call, long result) {
    printf("%s: %s\n", call, result < 0 ? strerrorname_np(errno) : "ok");
    return result;
}

static void show(const char *path) {
    struct stat it;
    if (lstat(path, &it)) {
        report(path, -1);
    } else if (S_ISDIR(it.st_mode)) {
        printf("%s: mode %o\n", path, it.st_mode);
    } else {
        printf("%s: mode %o, %ld bytes, %ld links\n", path, it.st_mode, (long)it.st_size, (long)it.st_nlink);
    }
}

static void put(const char *path, const char *text) {
    int file = open(path, NEW | O_TRUNC, 0644);
    report(path, file < 0 ? -1 : write(file, text, strlen(text)));
    close(file);
}

static const char *named(const char *format, int number) {
    static char path[64];
    snprintf(path, sizeof path, format, number);
    return path;
}

static void modes(void) {
    for (int mask = 0; mask <= 077; mask += 025) {
        umask(mask);
        close(open(named("file%o", mask), NEW, 0777));
        show(named("file%o", mask));
        mkdir(named("folder%o", mask), 0777);
        show(named("folder%o", mask));
        mkfifo(named("fifo%o", mask), 0666);
        show(named("fifo%o", mask));
    }
    // A default ACL of rwxrwxr-x takes the umask's place.
    unsigned acl[] = {2, 0x70001, -1, 0x70004, -1, 0x50020, -1};
    mkdir("acl", 0755);
    TRY(setxattr("acl", "system.posix_acl_default", acl, sizeof acl, 0));
    close(open("acl/file", NEW, 0666));
    mkdir("acl/folder", 0777);
    show("acl/file"), show("acl/folder");
    umask(022);
    TRY(write(TRY(open("locked", NEW, 0)), "x", 1));
    TRY(open("locked", O_WRONLY));
    TRY(open("locked", O_RDONLY));
    TRY(truncate("locked", 0));
    TRY(chmod("locked", 0640));
    TRY(fchmod(open("locked", O_RDONLY), 0604));
    TRY(chmod("absent", 0600));
    show("locked");
    mkdir("shut", 0500);
    TRY(open("shut/file", NEW, 0644));
    TRY(mkdir("shut/folder", 0755));
    TRY(rename("locked", "shut/file"));
}

static void opens(void) {
    put("a", "12345"), mkdir("d", 0755);
    TRY(open("a", NEW | O_EXCL, 0644));
    TRY(open("fresh", NEW | O_EXCL, 0644));
    TRY(open("d", O_WRONLY));
    TRY(open("d", O_RDONLY | O_CREAT, 0644));
    TRY(open("a", O_WRONLY | O_DIRECTORY));
    TRY(open("a/x", NEW, 0644));
    TRY(open("absent/x", NEW, 0644));
    TRY(open("absent/../a", O_WRONLY));
    TRY(open("", NEW, 0644));
    TRY(syscall(SYS_openat, AT_FDCWD, 8, NEW, 0644));
    TRY(openat(999, "x", NEW, 0644));
    TRY(openat(open("a", O_RDONLY), "x", NEW, 0644));
    TRY(openat(open("d", O_PATH), "../d/./x", NEW, 0644));
    TRY(openat(999, "/dev/null", O_WRONLY));
    TRY(open("not \xff text\n", NEW, 0644));
    TRY(write(open("a", O_PATH | O_WRONLY), "x", 1));
    char long_name[PATH_MAX + 2] = {0};
    TRY(open(memset(long_name, 'n', 256), NEW, 0644));
    TRY(open(memset(long_name, '/', PATH_MAX + 1), NEW, 0644));
    int flags[] = {O_RDONLY, O_WRONLY, O_RDWR | O_CLOEXEC, O_WRONLY | O_APPEND, O_RDWR | O_NONBLOCK | O_SYNC};
    for (int n = 0; n < 5; n++) {
        int lowest = dup(0);
        close(lowest);
        int file = open("a", flags[n]);
        printf("flags %o %o, lowest %d\n", fcntl(file, F_GETFL), fcntl(file, F_GETFD), file == lowest);
    }
    TRY(truncate("a", 3));
    TRY(truncate("a", -1));
    TRY(truncate("d", 0));
    show("a");
    TRY(open("a", O_WRONLY | O_TRUNC));
    show("a");
    int unnamed = TRY(open("d", O_TMPFILE | O_WRONLY, 0666));
    TRY(write(unnamed, "abc", 3));
    TRY(linkat(AT_FDCWD, named("/proc/self/fd/%d", unnamed), AT_FDCWD, "d/named", AT_SYMLINK_FOLLOW));
    show("d/named");
    unnamed = open("d", O_TMPFILE | O_WRONLY | O_EXCL, 0666);
    TRY(linkat(AT_FDCWD, named("/proc/self/fd/%d", unnamed), AT_FDCWD, "d/never", AT_SYMLINK_FOLLOW));
    struct sockaddr_un address = {AF_UNIX, "socket"};
    TRY(bind(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address));
    TRY(open("socket", O_WRONLY));
    TRY(open("fifo0", O_WRONLY | O_NONBLOCK));
}

static void links(void) {
    TRY(symlink("a", "to-a"));
    TRY(symlink("a", "to-a"));
    TRY(symlink("", "to-nothing"));
    TRY(symlink("d/target", "dangling") | symlink("loop", "loop") | symlink("d", "to-d"));
    TRY(open("to-a", O_WRONLY | O_NOFOLLOW));
    TRY(open("to-d/x", O_WRONLY | O_NOFOLLOW));
    TRY(open("loop", NEW, 0644));
    TRY(open("dangling", O_WRONLY));
    TRY(open("dangling", NEW | O_EXCL, 0644));
    TRY(mkdir("dangling", 0755));
    TRY(open("dangling", NEW, 0644));
    TRY(chmod("dangling", 0600));
    show("d/target");
    TRY(link("a", "second"));
    TRY(link("a", "second"));
    TRY(link("d", "second-d"));
    TRY(link("to-a", "second-link"));
    TRY(linkat(AT_FDCWD, "to-a", AT_FDCWD, "third", AT_SYMLINK_FOLLOW));
    TRY(rename("a", "second"));
    show("a"), show("second-link");
}

static void names(void) {
    TRY(open("slash/", NEW, 0644));
    TRY(open("a/", O_WRONLY));
    TRY(mkdir("slash//", 0755));
    TRY(rename("slash/", "slashed/"));
    TRY(rename("a", "b/"));
    TRY(symlink("a", "b/"));
    TRY(link("a", "b/"));
    TRY(unlink("a/"));
    TRY(unlink("to-d/"));
    TRY(rmdir("to-d/"));
    TRY(rmdir("slashed/."));
    TRY(rmdir("slashed/.."));
    TRY(rmdir("slashed/"));
    TRY(mkdir(".", 0755));
    TRY(mkdir("/", 0755));
    TRY(unlink("d"));
    TRY(rmdir("d"));
    TRY(rmdir("a"));
    TRY(unlinkat(AT_FDCWD, "a", 1));
    put("one", "1"), put("two", "22");
    TRY(renameat2(AT_FDCWD, "one", AT_FDCWD, "two", RENAME_NOREPLACE));
    TRY(renameat2(AT_FDCWD, "one", AT_FDCWD, "two", RENAME_EXCHANGE));
    TRY(renameat2(AT_FDCWD, "one", AT_FDCWD, "absent", RENAME_EXCHANGE));
    TRY(renameat2(AT_FDCWD, "one", AT_FDCWD, "two", RENAME_EXCHANGE | RENAME_NOREPLACE));
    TRY(renameat2(AT_FDCWD, "one", AT_FDCWD, "three", RENAME_NOREPLACE));
    show("one"), show("two"), show("three");
    TRY(rename("two", "d"));
    TRY(rename("d", "two"));
    TRY(rename("d", "d/inside"));
    TRY(rename("folder0", "d"));
    TRY(rename("d", "folder0"));
    show("folder0/named");
}

static void *in_a_thread(void *file) {
    TRY(write(open(named("/proc/thread-self/fd/%d", *(int *)file), O_WRONLY | O_APPEND), "t", 1));
    TRY(write(open(named("/proc/self/fd/%d", *(int *)file), O_WRONLY | O_APPEND), "t", 1));
    return NULL;
}

static void own_entries(void) {
    int file = open("own", NEW, 0644), ends[2];
    char text[32] = {0};
    TRY(write(open(named("/dev/fd/%d", file), O_WRONLY | O_APPEND), "1", 1));
    TRY(symlink(named("/proc/self/fd/%d", file), "to-own"));
    TRY(write(open("to-own", O_WRONLY | O_APPEND), "2", 1));
    TRY(chmod(named("/proc/self/fd/%d", file), 0600));
    pthread_t thread;
    pthread_create(&thread, NULL, in_a_thread, &file);
    pthread_join(thread, NULL);
    show("own");
    unlink("own");
    TRY(open(named("/proc/self/fd/%d", file), O_RDWR));
    TRY(open("/dev/fd/999", O_WRONLY));
    TRY(open("/proc/self/cwd/by-proc", NEW, 0644));
    TRY(openat(open("/proc", O_PATH), "self/cwd/by-folder", NEW, 0644));
    show("by-proc"), show("by-folder");
    TRY(read(open("/proc/self/comm", O_RDONLY), text, 16));
    printf("%s", text);
    TRY(pipe(ends));
    TRY(write(open(named("/dev/fd/%d", ends[1]), O_WRONLY), "p", 1));
    close(ends[1]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    TRY(read(ends[0], text, 1));
    TRY(write(open("/dev/stdout", O_WRONLY), "through /dev/stdout\n", 20));
    TRY(open("/dev/tty", O_WRONLY | O_DIRECTORY));
    TRY(write(open("/dev/full", O_WRONLY), "x", 1));
    TRY(mkdir("gone", 0755) | chdir("gone") | rmdir("../gone"));
    TRY(open("x", NEW, 0644));
    TRY(chdir(".."));
}

static void limits(void) {
    struct rlimit few = {3, 3};
    TRY(setrlimit(RLIMIT_NOFILE, &few));
    TRY(open("a", O_WRONLY));
}

int main(int count, char **words) {
    // Root outside a cell would pass every check of permissions.
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {{0}};
    syscall(SYS_capset, &header, none);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (count != 2 || mkdir(words[1], 0755) || chdir(words[1])) return perror("the folder"), 1;
    modes(), opens(), links(), names(), own_entries(), limits();
    puts("done");
}
