/* Makes the system fail under the product: malloc for the whole process, and other calls by the linker's
 * --wrap. Check allocates and writes, so assert nothing while faults are on. */
#ifndef DG_TESTS_FAULTS_RIG_FAULTS_H
#define DG_TESTS_FAULTS_RIG_FAULTS_H

#include <dyngraph/base.h>
#include <limits.h>
#include <stdio.h>

typedef enum {
    NO_FAULT,
    NO_MEMORY,        /* malloc and its kin, mmap, mprotect, and the stand-in's allocations. */
    FILE_ERROR,       /* Opening, reading, syncing and renaming fail, and writing finds the disk full. */
    SHORT_TRANSFER,   /* A read or a write moves a third of its bytes. */
    INTERRUPTED_CALL, /* EINTR, but never twice in a row. */
    KILL,             /* SIGKILL before a call on a file, or a third of the way through a write. */
    NO_THREAD,
    DEVICE_ERROR, /* Any call of the stand-in that can fail. */
} fault_kind;

typedef struct {
    fault_kind kind;
    bool lasting; /* Every later chance fails too. */
} fault;

/* The fault strikes at its `position`th chance, from 1. Only chances that come while faults are on count. */
void plan_fault(fault what, long position);
#define NEVER LONG_MAX
void faults_on(void);
void faults_off(void);
/* Since the plan was made. */
long chances_met(void);
long faults_injected(void);
/* Whether an error's message names what was injected. */
bool names_the_fault(const char *message);
/* And whether its status is the one for that. */
bool explains_the_fault(dg_status status, const char *message);

/* Called at each chance with its position, or NULL. */
extern void (*chance_observer)(long position);

/* What the process holds, to compare before and after. */
typedef struct {
    int64_t heap, mapped_pages, descriptors, device_resources;
} holdings;
holdings current_holdings(void);

/* $DYNGRAPH_TEST_DEVICE, which must be the stand-in, or else "cpu". */
const char *tested_device(void);
bool testing_the_cpu(void);

/* A stream whose reads and writes can fail, as are those that the product opens. */
FILE *open_fallible(const char *path, const char *mode);
/* How many files have been renamed with writes that had not been synced. */
long unsynced_renames(void);

/* Within the rig */

/* A new thread meets no fault before this, while the C library or a sanitizer is setting it up. */
void enrol_thread(void);
/* Counts a chance, and sets errno to `code` if the fault strikes. */
bool fault_strikes(fault_kind kind, int code);
int64_t heap_held(void);
int64_t pages_held(void);

#endif
