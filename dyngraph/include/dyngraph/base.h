/* Errors, shapes and handles: what every other header builds on. */
#ifndef DYNGRAPH_BASE_H
#define DYNGRAPH_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DG_VERSION "0.1.0"
#define DG_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define DG_BEGIN_DECLARATIONS extern "C" {
#define DG_END_DECLARATIONS }
#else
#define DG_BEGIN_DECLARATIONS
#define DG_END_DECLARATIONS
#endif

/* Option structs begin with their own size, so that they can grow. Each has a macro that sets the size and
 * the defaults, takes designated initialisers to override them, and gives a pointer that lasts to the end of
 * the block. In C++ it gives the struct itself: see dyngraph/cplusplus.h. */
#ifdef __cplusplus
#include "dyngraph/cplusplus.h"
#else
#define DG_OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
#define DG_SIZED(type) ((type){.size = sizeof(type)})
#define DG_VALUE(type, ...) ((type){__VA_ARGS__})
#define DG_BATCH_SHAPE(examples, ...)                                                                        \
    ((dg_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (examples), {__VA_ARGS__}})
/* Overriding a default is the point, and GCC cannot silence the warning within one expression. */
#pragma GCC diagnostic ignored "-Woverride-init"
#endif

DG_BEGIN_DECLARATIONS

typedef enum {
    DG_OK,
    DG_ERROR_ARGUMENT, /* A value out of range, or a call that makes no sense. */
    DG_ERROR_SHAPE,
    DG_ERROR_MEMORY,  /* A cap, the budget or the system refused. The work can be retried after a clear. */
    DG_ERROR_HANDLE,  /* The zero expression, or one from another graph. */
    DG_ERROR_STALE,   /* Something needed was in a pool that has been cleared. */
    DG_ERROR_VERSION, /* A parameter changed after the node that uses it was built. */
    DG_ERROR_NUMERIC, /* A NaN or an infinity where none may be. */
    DG_ERROR_IO,
    DG_ERROR_FORMAT, /* A file's content is wrong. */
    DG_ERROR_DEVICE,
    DG_ERROR_INTERRUPTED, /* See dg_graph_set_interrupt. The work can be retried. */
} dg_status;

/* Calls that take one fill it on failure and leave it alone otherwise. It may be NULL. */
typedef struct {
    dg_status status;
    char message[508];
} dg_error;

/* Fills `error`, if there is one, and returns `status`; for callbacks and layers that report as the library
 * does. */
DG_API dg_status dg_error_set(dg_error *error, dg_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

enum { DG_MAX_RANK = 8 };

/* The dimensions of one example, row-major, and the number of examples, which is outermost in memory.
 * A scalar has rank 0. Every dimension is at least 1. */
typedef struct {
    int rank;
    int64_t batch;
    int64_t dims[DG_MAX_RANK];
} dg_shape;

/* DG_SHAPE(3, 4) is one matrix, and DG_BATCH_SHAPE(16, 3, 4) a minibatch of them. */
#define DG_SHAPE(...) DG_BATCH_SHAPE(1, __VA_ARGS__)
#define DG_SCALAR DG_VALUE(dg_shape, 0, 1, {0})

/* The number of values, batch included; -1 if the shape is not valid. */
DG_API int64_t dg_shape_count(dg_shape shape);

typedef struct dg_context dg_context;
typedef struct dg_graph dg_graph;
typedef struct dg_pool dg_pool;
typedef struct dg_model dg_model;
typedef struct dg_param dg_param;
typedef struct dg_gradients dg_gradients;

/* A node of a graph, passed by value and checked on every use. It is valid until its pool is cleared, and
 * safe to pass until its graph is freed. The fields are private. */
typedef struct {
    dg_pool *pool;
    uint64_t serial;
} dg_expr;

/* The zero expression: "none" where an argument is optional, and an error elsewhere. */
#define DG_NONE DG_VALUE(dg_expr, NULL, 0)

DG_END_DECLARATIONS

#endif
