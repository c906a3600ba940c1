#include "dyngraph/exec/printer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool dg_write_to_file(void *file, const char *text, size_t length) {
    return fwrite(text, 1, length, file) == length;
}

void dg_print(dg_printer *printer, const char *format, ...) {
    if (printer->failed) return;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    printer->failed = !printer->write || !printer->write(printer->closure, text, strlen(text));
}

dg_status dg_printer_finish(const dg_printer *printer, dg_graph *graph) {
    if (!printer->failed) return DG_OK;
    return dg_failure_status(dg_graph_fail(graph, DG_ERROR_IO, "the writer did not take the text"));
}
