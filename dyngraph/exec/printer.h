/* Formatted text for a dg_writer. */
#ifndef DG_EXEC_PRINTER_H
#define DG_EXEC_PRINTER_H

#include "dyngraph/graph/graph.h"
#include "dyngraph/inspect.h"

typedef struct {
    dg_writer write;
    void *closure;
    bool failed;
} dg_printer;

/* One piece is at most 511 bytes. */
void dg_print(dg_printer *printer, const char *format, ...) __attribute__((format(printf, 2, 3)));
dg_status dg_printer_finish(const dg_printer *printer, dg_graph *graph);

#endif
