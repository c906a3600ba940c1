/* The records of a DyNet text model, one at a time. Failures go to the work's queue. */
#ifndef DYNGRAPH_IO_DYNET_RECORDS_H
#define DYNGRAPH_IO_DYNET_RECORDS_H

#include "dyngraph/io/dynet.h"
#include "dyngraph/io/numbers.h"

typedef struct {
    dg_dynet_work work;
    const char *path;
    FILE *file;
    bool owns_file;
    locale_t previous_locale;
    int64_t file_bytes; /* INT64_MAX unless it is a regular file. */
    size_t line;
    /* The current record. */
    char name[DG_MAX_NAME + 2];
    bool table, has_gradient;
    dg_shape shape;
    int64_t declared_bytes, bytes;
} dg_dynet_reader;

/* Borrows `stream`, or opens `path` if that is NULL. Close the reader after a failure too. */
bool dg_dynet_open(dg_dynet_reader *in, const dg_model *model, FILE *stream, const char *path,
                   const dg_dynet_options *options);
dg_status dg_dynet_close(dg_dynet_reader *in, dg_error *error);
bool dg_dynet_rewind(dg_dynet_reader *in);

/* False at the end, or on a failure. */
bool dg_dynet_read_header(dg_dynet_reader *in);
/* Checks the record's values, and unless `item` is NULL stores them in it. */
bool dg_dynet_read_values(dg_dynet_reader *in, const dg_dynet_item *item);

/* Fails with "PATH:LINE: record NAME " and the message, and returns false. */
bool dg_dynet_reject(dg_dynet_reader *in, dg_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
