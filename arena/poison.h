/* Tells AddressSanitizer (if compiled in) and Valgrind (if running) which bytes of a chunk may be touched. */
#ifndef DG_ARENA_POISON_H
#define DG_ARENA_POISON_H

#include <stdbool.h>
#include <stddef.h>

#if defined(__SANITIZE_ADDRESS__)
#define DG_WITH_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define DG_WITH_ASAN
#endif
#endif

#if defined(DG_WITH_ASAN)
#include <sanitizer/asan_interface.h>

static inline bool dg_poison_active(void) {
    return true;
}
static inline void dg_poison(void *start, size_t bytes) {
    __asan_poison_memory_region(start, bytes);
}
static inline void dg_unpoison(void *start, size_t bytes) {
    __asan_unpoison_memory_region(start, bytes);
}

#elif __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>

static inline bool dg_poison_active(void) {
    return RUNNING_ON_VALGRIND != 0;
}
static inline void dg_poison(void *start, size_t bytes) {
    (void)VALGRIND_MAKE_MEM_NOACCESS(start, bytes);
}
static inline void dg_unpoison(void *start, size_t bytes) {
    (void)VALGRIND_MAKE_MEM_UNDEFINED(start, bytes);
}

#else

static inline bool dg_poison_active(void) {
    return false;
}
static inline void dg_poison(void *start, size_t bytes) {
    (void)start, (void)bytes;
}
static inline void dg_unpoison(void *start, size_t bytes) {
    (void)start, (void)bytes;
}

#endif
#endif
