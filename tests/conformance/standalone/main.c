/* conformance DIRECTORY [DEVICE...]: the recorded cases on each CPU variant and on the devices named. */
#include "kernels/backend.h"
#include "tests/conformance/conformance.h"

enum { MOST_CONFIGURATIONS = 32 };

int main(int argc, char **argv) {
    if (argc < 2 || argc > MOST_CONFIGURATIONS / 4) {
        (void)fputs("usage: conformance DIRECTORY [DEVICE...]\n", stderr);
        return 2;
    }
    configuration configurations[MOST_CONFIGURATIONS];
    size_t count = 0;
    for (int batching = 1; batching >= 0; batching--) {
        for (int i = 0; dg_cpu_backend_at(i); i++)
            configurations[count++] = (configuration){"cpu", dg_cpu_backend_at(i)->name, batching};
        for (int i = 2; i < argc; i++) configurations[count++] = (configuration){argv[i], NULL, batching};
    }
    printf("Each case runs with batching on and off, on:");
    for (size_t i = 0; i < count / 2; i++)
        printf(" %s", configurations[i].isa ? configurations[i].isa : configurations[i].device);
    printf("\n");
    tally total = run_recordings(argv[1], configurations, count, stdout);
    printf("%zu passed, %zu failed\n", total.passed, total.failed);
    return total.failed > 0;
}
