/* Chooses among the CPU back ends at run time. */
#include "kernels/backend.h"

#define DG_VARIANT reference
#include "kernels/variant.h"

#include <string.h>

static bool always(void) {
    return true;
}

#ifdef __x86_64__
/* These also check that the operating system saves the wide registers. */
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f");
}
#endif

/* Slowest first. */
static const struct {
    const dg_backend *backend;
    bool (*runs_here)(void);
} variants[] = {
    {&dg_reference_backend, always},
    {&dg_generic_backend, always},
#if defined(__x86_64__)
    {&dg_avx2_backend, has_avx2},
    {&dg_avx512_backend, has_avx512},
#elif defined(__aarch64__)
    {&dg_neon_backend, always},
#endif
};

const dg_backend *dg_cpu_backend_at(int index) {
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++)
        if (variants[i].runs_here() && index-- == 0) return variants[i].backend;
    return NULL;
}

const dg_backend *dg_cpu_backend(const char *name) {
    const dg_backend *found = NULL, *backend;
    for (int i = 0; (backend = dg_cpu_backend_at(i)); i++)
        if (!name || strcmp(name, backend->name) == 0) found = backend;
    return found;
}

void dg_host_upload(dg_call *call, void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
}

void dg_host_download(dg_call *call, void *const *to, const void *const *from, const size_t *bytes,
                      int count) {
    for (int i = 0; i < count; i++) memcpy(to[i], from[i], bytes[i]);
}
