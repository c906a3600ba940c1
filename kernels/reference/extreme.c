/* The largest or smallest along an axis. */
#include "kernels/reference/reference.h"

void dg_reference_extreme(dg_call *call, dg_lines lines, bool smallest, dg_rows y, dg_rows positions,
                          dg_rows x, int64_t m) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t line = 0; line < lines.inner; line++) {
            float best = x[i][line];
            int32_t position = 0;
            for (int32_t j = 1; j < lines.extent && !isnan(best); j++) {
                float value = x[i][j * lines.inner + line];
                if (smallest ? value >= best : value <= best) continue;
                best = value;
                position = j;
            }
            y[i][line] = best;
            ((int32_t *)positions[i])[line] = position;
        }
}
