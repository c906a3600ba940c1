/* Calls on files, and the start of threads, that can fail. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "tests/faults/rig/faults.h"

__typeof__(open) __real_open, __wrap_open;
__typeof__(read) __real_read, __wrap_read;
__typeof__(pread) __real_pread, __wrap_pread;
__typeof__(write) __real_write, __wrap_write;
__typeof__(pwrite) __real_pwrite, __wrap_pwrite;
__typeof__(fsync) __wrap_fsync;
__typeof__(rename) __real_rename, __wrap_rename;
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;
FILE *__wrap_fopen(const char *path, const char *mode);

static atomic_int unsynced_descriptor = -1;
static atomic_long hasty_renames;

static bool call_fails(int code) {
    if (fault_strikes(KILL, 0)) raise(SIGKILL);
    return fault_strikes(FILE_ERROR, code);
}

static bool slow_call_fails(int code) {
    return call_fails(code) || fault_strikes(INTERRUPTED_CALL, EINTR);
}

static size_t shortened(size_t bytes) {
    return bytes > 1 && fault_strikes(SHORT_TRANSFER, 0) ? (bytes + 2) / 3 : bytes;
}

int __wrap_open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return call_fails(EMFILE) ? -1 : __real_open(path, flags, mode);
}

ssize_t __wrap_read(int descriptor, void *bytes, size_t length) {
    return slow_call_fails(EIO) ? -1 : __real_read(descriptor, bytes, shortened(length));
}

ssize_t __wrap_pread(int descriptor, void *bytes, size_t length, off_t offset) {
    return slow_call_fails(EIO) ? -1 : __real_pread(descriptor, bytes, shortened(length), offset);
}

ssize_t __wrap_write(int descriptor, const void *bytes, size_t length) {
    return slow_call_fails(ENOSPC) ? -1 : __real_write(descriptor, bytes, shortened(length));
}

ssize_t __wrap_pwrite(int descriptor, const void *bytes, size_t length, off_t offset) {
    if (slow_call_fails(ENOSPC)) return -1;
    if (fault_strikes(KILL, 0) && __real_pwrite(descriptor, bytes, length / 3, offset) >= 0) raise(SIGKILL);
    unsynced_descriptor = descriptor;
    return __real_pwrite(descriptor, bytes, shortened(length), offset);
}

/* Thousands of saves need not wait for the disk. */
int __wrap_fsync(int descriptor) {
    if (slow_call_fails(ENOSPC)) return -1;
    if (descriptor == unsynced_descriptor) unsynced_descriptor = -1;
    return 0;
}

int __wrap_rename(const char *from, const char *to) {
    if (call_fails(ENOSPC)) return -1;
    hasty_renames += unsynced_descriptor >= 0;
    return __real_rename(from, to);
}

long unsynced_renames(void) {
    return hasty_renames;
}

typedef struct {
    void *(*run)(void *);
    void *closure;
} thread_start;

static void *start_enrolled(void *closure) {
    const thread_start *start = closure;
    enrol_thread();
    return start->run(start->closure);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *closure) {
    enum { MOST_THREADS = 4096 };
    static thread_start starts[MOST_THREADS];
    static atomic_uint count;
    if (fault_strikes(NO_THREAD, EAGAIN)) return EAGAIN;
    thread_start *start = &starts[count++ % MOST_THREADS];
    *start = (thread_start){run, closure};
    return __real_pthread_create(thread, attributes, start_enrolled, start);
}

/* The C library's streams make their calls where the linker cannot see them, so these stand in. */

static int descriptor_of(void *cookie) {
    return (int)(intptr_t)cookie;
}

static ssize_t read_stream(void *cookie, char *bytes, size_t length) {
    return call_fails(EIO) ? -1 : __real_read(descriptor_of(cookie), bytes, shortened(length));
}

static ssize_t write_stream(void *cookie, const char *bytes, size_t length) {
    return call_fails(ENOSPC) ? 0 : __real_write(descriptor_of(cookie), bytes, length);
}

static int seek_stream(void *cookie, off64_t *offset, int whence) {
    *offset = lseek(descriptor_of(cookie), *offset, whence);
    return *offset < 0 ? -1 : 0;
}

static int close_stream(void *cookie) {
    return close(descriptor_of(cookie));
}

FILE *open_fallible(const char *path, const char *mode) {
    int descriptor = __wrap_open(path, *mode == 'w' ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, 0666);
    if (descriptor < 0) return NULL;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the cookie is the descriptor.
    FILE *file = fopencookie((void *)(intptr_t)descriptor, mode,
                             (cookie_io_functions_t){read_stream, write_stream, seek_stream, close_stream});
    if (file)
        file->_fileno = descriptor;
    else
        close(descriptor);
    return file;
}

FILE *__wrap_fopen(const char *path, const char *mode) {
    return open_fallible(path, mode);
}
