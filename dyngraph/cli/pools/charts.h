/* The report's pictures, as SVG elements. */
#ifndef DYNGRAPH_CLI_POOLS_CHARTS_H
#define DYNGRAPH_CLI_POOLS_CHARTS_H

#include "dyngraph/cli/pools/comparison.h"

const char *band_colour(size_t band);
/* As the text of an HTML or SVG element. */
void write_escaped(FILE *file, const char *text);
void write_stacked_chart(FILE *file, const timeline *history);

#endif
