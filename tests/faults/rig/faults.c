#include "tests/faults/rig/faults.h"

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/standin/controls.h"

enum { DESCRIPTORS_WATCHED = 16 };

static fault planned;
static long planned_position;
static atomic_bool armed;
static _Thread_local bool enrolled;
static atomic_long chances, injected;

static standin_controls *machine;

void (*chance_observer)(long position);

static bool device_call_fails(bool allocates) {
    return (allocates && fault_strikes(NO_MEMORY, ENOMEM)) || fault_strikes(DEVICE_ERROR, EIO);
}

const char *tested_device(void) {
    const char *name = getenv("DYNGRAPH_TEST_DEVICE");
    return name ? name : "cpu";
}

bool testing_the_cpu(void) {
    return strcmp(tested_device(), "cpu") == 0;
}

static void attach_to_standin(void) {
    machine = dlsym(dlopen(getenv("DYNGRAPH_CUDA_PLUGIN"), RTLD_NOW), STANDIN_SYMBOL);
    if (!machine) abort();
    machine->call_fails = device_call_fails;
}

void plan_fault(fault what, long position) {
    if (!machine && !testing_the_cpu()) attach_to_standin();
    planned = what;
    planned_position = position;
    chances = injected = 0;
}

void enrol_thread(void) {
    enrolled = true;
}

void faults_on(void) {
    enrol_thread();
    armed = true;
}

void faults_off(void) {
    armed = false;
}

long chances_met(void) {
    return chances;
}

long faults_injected(void) {
    return injected;
}

bool fault_strikes(fault_kind kind, int code) {
    if (!armed || !enrolled || kind != planned.kind) return false;
    long position = ++chances, past = position - planned_position;
    if (chance_observer) chance_observer(position);
    if (past < 0 || (past > 0 && !planned.lasting) || (kind == INTERRUPTED_CALL && past % 2)) return false;
    injected++;
    errno = code;
    return true;
}

bool names_the_fault(const char *message) {
    switch (planned.kind) {
    case NO_MEMORY: return strstr(message, "memory") || strstr(message, "asked for");
    case DEVICE_ERROR:
        return strstr(message, "cu") || strstr(message, "memory") || strstr(message, "asked for");
    case FILE_ERROR:
        return strstr(message, strerror(EIO)) || strstr(message, strerror(ENOSPC)) ||
               strstr(message, strerror(EMFILE));
    case NO_THREAD: return strstr(message, "thread");
    default: return false;
    }
}

bool explains_the_fault(dg_status status, const char *message) {
    if (!names_the_fault(message)) return false;
    if (planned.kind == FILE_ERROR) return status == DG_ERROR_IO;
    return status == DG_ERROR_MEMORY || (machine && status == DG_ERROR_DEVICE);
}

holdings current_holdings(void) {
    holdings held = {heap_held(), pages_held(), 0, machine ? machine->resources : 0};
    /* New descriptors take the lowest free numbers. */
    struct pollfd watched[DESCRIPTORS_WATCHED];
    for (int i = 0; i < DESCRIPTORS_WATCHED; i++) watched[i] = (struct pollfd){.fd = i};
    poll(watched, DESCRIPTORS_WATCHED, 0);
    for (int i = 0; i < DESCRIPTORS_WATCHED; i++) held.descriptors += !(watched[i].revents & POLLNVAL);
    return held;
}
