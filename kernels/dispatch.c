/* Chooses among the CPU back ends at run time. */
#include "kernels/backend.h"

#define DG_VARIANT reference
#include "kernels/variant.h"

#include <string.h>

static bool always(void) {
    return true;
}

/* Slowest first. */
static const struct {
    const dg_backend *backend;
    bool (*runs_here)(void);
} variants[] = {
    {&dg_reference_backend, always},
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
