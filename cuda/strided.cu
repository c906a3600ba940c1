/* Strided copies and sums: transposes, slices, broadcasts and reductions. */
#include "cuda/scatter.h"

namespace dg {

struct Offsets {
    int64_t to, from;
};

/* Some of a walk's dimensions, innermost first. The loops over them are unrolled, so that the arrays stay in
 * the kernel's constant parameters. */
struct Axes {
    int rank;
    int64_t count, dims[DG_STRIDED_RANK], to[DG_STRIDED_RANK], from[DG_STRIDED_RANK];

    void add_outer(int64_t dim, int64_t to_stride, int64_t from_stride) {
        count *= dim;
        if (rank && to_stride == to[rank - 1] * dims[rank - 1] &&
            from_stride == from[rank - 1] * dims[rank - 1]) {
            dims[rank - 1] *= dim;
            return;
        }
        dims[rank] = dim;
        to[rank] = to_stride;
        from[rank++] = from_stride;
    }

    __device__ Offsets offsets(int64_t index) const {
        Offsets at = {0, 0};
#pragma unroll
        for (int d = 0; d < DG_STRIDED_RANK; d++) {
            if (d >= rank) break;
            int64_t outer = d + 1 < rank ? index / dims[d] : 0, own = index - outer * dims[d];
            at.to += own * to[d];
            at.from += own * from[d];
            index = outer;
        }
        return at;
    }

    /* The index whose destination is `offset`, or -1 for a gap. Only if the axes nest. */
    __device__ int64_t index_at(int64_t offset) const {
        int64_t index = 0;
#pragma unroll
        for (int d = DG_STRIDED_RANK - 1; d >= 0; d--) {
            if (d >= rank) continue;
            int64_t own = offset / to[d];
            if (own >= dims[d]) return -1;
            offset -= own * to[d];
            index = index * dims[d] + own;
        }
        return offset == 0 ? index : -1;
    }
};

struct Walk {
    Axes kept, summed;
    int64_t extent; /* Of a destination row. */
    bool nests;     /* Each kept axis steps over all the ones inside it. */
};

/* Kept axes are ordered by their destination stride, so that neighbouring threads write neighbouring floats.
 */
static Walk analyse(const dg_strided &strided) {
    int order[DG_STRIDED_RANK];
    for (int i = 0; i < strided.rank; i++) {
        int d = strided.rank - 1 - i, place = i;
        for (; place > 0 && strided.to[order[place - 1]] > strided.to[d]; place--)
            order[place] = order[place - 1];
        order[place] = d;
    }
    Walk walk = {};
    walk.kept.count = walk.summed.count = walk.extent = 1;
    walk.nests = true;
    for (int i = 0; i < strided.rank; i++) {
        int d = order[i];
        if (strided.dims[d] == 1) continue;
        (strided.to[d] ? walk.kept : walk.summed).add_outer(strided.dims[d], strided.to[d], strided.from[d]);
        if (strided.to[d] && strided.to[d] < walk.extent) walk.nests = false;
        walk.extent += (strided.dims[d] - 1) * strided.to[d];
    }
    return walk;
}

/* Where sums go: added to the destination, or stored densely. */
struct Sink {
    Rows rows;
    bool dense;

    __device__ void put(int64_t i, int64_t index, int64_t offset, float sum) const {
        if (dense)
            rows[i][index] = sum;
        else
            rows[i][offset] += sum;
    }
};

/* A block takes each sum if it is long, and either runs along memory or has too few fellows to fill a GPU. */
static void sum_into(Job &job, const Walk &walk, Sink sink, Rows x, int64_t m) {
    Axes kept = walk.kept, summed = walk.summed;
    if (summed.count >= 2 * WARP && (summed.from[0] == 1 || m * kept.count < summed.count)) {
        each_row(job, m * kept.count, summed.count, [=] __device__(int64_t result) {
            int64_t i = result / kept.count, index = result % kept.count;
            Offsets at = kept.offsets(index);
            const float *terms = x[i] + at.from;
            float sum = 0;
            DG_EACH_COLUMN(k, summed.count) sum += terms[summed.offsets(k).from];
            sum = block_reduce(sum, Sum());
            if (threadIdx.x == 0) sink.put(i, index, at.to, sum);
        });
        return;
    }
    each_element(job, m, kept.count, [=] __device__(int64_t i, int64_t index) {
        Offsets at = kept.offsets(index);
        const float *terms = x[i] + at.from;
        float sum = 0;
        for (int64_t k = 0; k < summed.count; k++) sum += terms[summed.offsets(k).from];
        sink.put(i, index, at.to, sum);
    });
}

static void add_strided(Job &job, const Walk &walk, dg_rows y, dg_rows x, int64_t m) {
    if (!walk.nests) {
        for (int64_t i = 0; i < m; i++)
            sum_into(job, walk, {job.rows(y + i, 1), false}, job.rows(x + i, 1), 1);
        return;
    }
    Destinations to = destinations(job, y, m, walk.extent);
    if (to.direct) {
        sum_into(job, walk, {to.rows, false}, job.rows(x, m), m);
        return;
    }
    Axes kept = walk.kept;
    Rows sums = {job.workspace<float>(m * kept.count), kept.count, nullptr};
    sum_into(job, walk, {sums, true}, job.rows(x, m), m);
    add_terms(job, to, [=] __device__(int64_t i, int64_t offset) {
        int64_t index = kept.index_at(offset);
        return index < 0 ? 0.0F : sums[i][index];
    });
}

void strided(dg_call *call, const dg_strided *description, dg_rows y_rows, dg_rows x_rows, int64_t m) {
    Job job(call);
    Walk walk = analyse(*description);
    if (description->accumulate) {
        add_strided(job, walk, y_rows, x_rows, m);
        return;
    }
    Axes axes = walk.kept;
    Rows y = job.rows(y_rows, m), x = job.rows(x_rows, m);
    each_element(job, m, axes.count, [=] __device__(int64_t i, int64_t index) {
        Offsets at = axes.offsets(index);
        y[i][at.to] = x[i][at.from];
    });
}

} // namespace dg
