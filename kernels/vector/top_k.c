/* Top-k. A first pass finds a bar that at least k entries reach; a second offers only those to a heap. */
#include "kernels/vector/softmax.h"

enum { GROUPS = 64, GROUP_VECTORS = GROUPS / LANES };

/* The worst entry is at the root. */
typedef struct {
    float *values;
    int32_t *indices;
    int64_t size;
} heap;

INLINE bool worse(float value, int32_t index, float other_value, int32_t other_index) {
    return (value < other_value) | ((value == other_value) & (index > other_index));
}

/* Puts an entry in the hole at `at`, or as far below it as it belongs. */
static void sift_down(heap h, int64_t at, float value, int32_t index) {
    for (int64_t child; (child = 2 * at + 1) < h.size; at = child) {
        if (child + 1 < h.size)
            child += worse(h.values[child + 1], h.indices[child + 1], h.values[child], h.indices[child]);
        if (!worse(h.values[child], h.indices[child], value, index)) break;
        h.values[at] = h.values[child];
        h.indices[at] = h.indices[child];
    }
    h.values[at] = value;
    h.indices[at] = index;
}

static void sort_best_first(heap h) {
    while (--h.size > 0) {
        float value = h.values[h.size];
        int32_t index = h.indices[h.size];
        h.values[h.size] = h.values[0];
        h.indices[h.size] = h.indices[0];
        sift_down(h, 0, value, index);
    }
}

/* The k-th largest among the maxima of GROUPS disjoint groups of entries. */
static float bar_for(const float *x, int64_t n, int64_t k) {
    if (k > GROUPS || n < 4 * (int64_t)GROUPS) return -INFINITY;
    vec peaks[GROUP_VECTORS];
    UNROLL for (int64_t v = 0; v < GROUP_VECTORS; v++) peaks[v] = v_load(x + v * LANES);
    for (int64_t j = GROUPS; j + GROUPS <= n; j += GROUPS)
        UNROLL for (int64_t v = 0; v < GROUP_VECTORS; v++) peaks[v] =
            v_max(peaks[v], v_load(x + j + v * LANES));

    float each[GROUPS];
    UNROLL for (int64_t v = 0; v < GROUP_VECTORS; v++) v_store(each + v * LANES, peaks[v]);
    vec bar = v_splat(-INFINITY);
    for (int64_t v = 0; v < GROUP_VECTORS; v++) {
        vec candidates = v_load(each + v * LANES), reached = v_zero();
        for (int g = 0; g < GROUPS; g++)
            reached += v_select(v_at_most(candidates, v_splat(each[g])), v_splat(1), v_zero());
        bar = v_select(v_less(reached, v_splat((float)k)), bar, v_max(bar, candidates));
    }
    return v_peak(bar);
}

/* The heap fills from its end, so each entry is sifted into finished subtrees. */
typedef struct {
    heap best;
    int64_t missing;
    float bar;
} selection;

/* Offers the entries from x[first] whose bits are set. False on meeting a NaN. */
static bool offer(selection *s, const float *x, int64_t first, unsigned bits) {
    for (; bits; bits &= bits - 1) {
        int32_t index = (int32_t)first + __builtin_ctz(bits);
        if (isnan(x[index])) return false;
        if (s->missing)
            sift_down(s->best, --s->missing, x[index], index);
        else if (x[index] > s->best.values[0])
            sift_down(s->best, 0, x[index], index);
    }
    if (!s->missing) s->bar = s->best.values[0];
    return true;
}

/* False if the row holds a NaN, which no comparison skips. */
static bool select_best(heap best, const float *x, int64_t n) {
    selection s = {best, best.size, bar_for(x, n, best.size)};
    EACH_VECTOR(n, {
        vec v = v_get(x + j, count);
        unsigned skipped =
            s.missing ? v_bits(v_less(v, v_splat(s.bar))) : v_bits(v_at_most(v, v_splat(s.bar)));
        unsigned offered = ~skipped & ((1u << count) - 1);
        if (offered && !offer(&s, x, j, offered)) return false;
    });
    sort_best_first(best);
    return true;
}

void KERNEL(top_k)(dg_call *call, bool normalise, float *values, int32_t *indices, int64_t k, dg_rows x,
                   int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++, values += k, indices += k) {
        if (!select_best((heap){values, indices, k}, x[i], n) || (normalise && values[0] == INFINITY)) {
            for (int64_t rank = 0; rank < k; rank++) {
                values[rank] = NAN;
                indices[rank] = (int32_t)rank;
            }
        } else if (normalise && values[0] != -INFINITY) {
            float peak = values[0], log_sum = logf(KERNEL(sum_exp)(x[i], n, peak));
            for (int64_t rank = 0; rank < k; rank++) values[rank] = values[rank] - peak - log_sum;
        }
    }
}
