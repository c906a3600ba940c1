/* The kernel harness on one back end, with no test library, for cross builds and emulation. */
#include "tests/kernels/harness.h"

#define DG_VARIANT reference
#include "kernels/variant.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const dg_backend *find(const char *name) {
#ifdef __x86_64__
    /* This program links the emulated build, which runs whatever the processor says. */
    if (strcmp(name, "avx512") == 0) return &dg_avx512_backend;
#endif
    return dg_cpu_backend(name);
}

int main(int argc, char **argv) {
    const dg_backend *backend = argc == 2 ? find(argv[1]) : NULL;
    if (!backend) {
        (void)fputs("expected the name of a back end that this build has\n", stderr);
        return EXIT_FAILURE;
    }
    int failed = 0;
    for (int scenario = 0; scenario < harness_scenario_count(); scenario++) {
        char message[HARNESS_MESSAGE_SIZE];
        if (harness_run(backend, scenario, message)) continue;
        puts(message);
        failed++;
    }
    printf("%s: %d passed, %d failed\n", backend->name, harness_scenario_count() - failed, failed);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
