/* Top-k. Each thread holds the best of its own share of a row; the block picks the best of those k times, and
 * only the winner looks at its share again. */
#include "cuda/softmax.h"

namespace dg {

/* Orders entries by value and then by lower index. No entry has the rank 0. */
using Rank = unsigned long long;

static __device__ Rank rank_of(float value, int64_t index) {
    unsigned bits = __float_as_uint(value == 0 ? 0.0F : value); /* -0 ties with 0. */
    return Rank(bits >> 31 ? ~bits : bits | 1U << 31) << 32 | ~unsigned(index);
}

static __device__ Rank best_below(const float *x, int64_t n, Rank bound) {
    Rank best = 0;
    DG_EACH_COLUMN(j, n) {
        Rank rank = rank_of(x[j], j);
        if (rank < bound && rank > best) best = rank;
    }
    return best;
}

void top_k(dg_call *call, bool normalise, float *values, int32_t *indices, int64_t k, dg_rows x_rows,
           int64_t m, int64_t n) {
    Job job(call);
    Rows xs = job.rows(x_rows, m);
    each_row(job, m, n, [=] __device__(int64_t i) {
        const float *x = xs[i];
        Normaliser z = normalise ? normaliser_of(x, n) : Normaliser{peak_of(x, n), 0};
        if (z.peak != z.peak || (normalise && z.peak == INFINITY)) {
            DG_EACH_COLUMN(place, k) {
                values[i * k + place] = NAN;
                indices[i * k + place] = int32_t(place);
            }
            return;
        }
        Rank own = best_below(x, n, ~Rank(0));
        for (int64_t place = 0; place < k; place++) {
            if (block_reduce(own, Larger()) != own) continue;
            int32_t j = int32_t(~unsigned(own));
            values[i * k + place] = normalise ? z.log_probability(x[j]) : x[j];
            indices[i * k + place] = j;
            own = best_below(x, n, own);
        }
    });
}

} // namespace dg
