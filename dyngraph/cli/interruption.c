#include "dyngraph/cli/interruption.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_int noted;

/* Ctrl-C also ends a `tee` that reads the progress, and a line written to it must not forestall the
 * checkpoint. */
static void note(int number) {
    (void)signal(SIGPIPE, SIG_IGN);
    atomic_store(&noted, number);
}

/* A second signal is no more urgent than the first: `timeout` and job schedulers send them in pairs. */
void interruption_defer(void) {
    atomic_store(&noted, 0);
    struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaddset(&action.sa_mask, SIGINT);
    sigaddset(&action.sa_mask, SIGTERM);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    pthread_sigmask(SIG_UNBLOCK, &action.sa_mask, NULL);
}

bool interruption_is_pending(void *closure) {
    (void)closure;
    return atomic_load(&noted) != 0;
}

void interruption_deliver(void) {
    int number = atomic_load(&noted);
    if (!number) return;
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}
