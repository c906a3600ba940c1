/* Runs kernels. Blocks, warps and lanes go in shuffled order, and a warp runs as far ahead of the others as
 * the barriers let it, which is the order most likely to expose a race. A thread keeps a fibre only while it
 * waits.
 */
#include "tests/cuda/standin/fibre.h"
#include "tests/cuda/standin/machine.h"

#include <algorithm>
#include <numeric>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace standin {

constexpr unsigned WARP = 32, MOST_THREADS = 1024;
constexpr size_t MOST_ARGUMENT_BYTES = 4096;
constexpr size_t STACK_BYTES = (32 << 10) + 320; /* Staggered, so that the tops do not share cache sets. */

struct Warp {
    unsigned arrived, turn;
    uint64_t offered[2][WARP]; /* By turn: a lane may offer again before the last has read. */
};

alignas(64) static char stacks[MOST_THREADS][STACK_BYTES];
static Fibre launcher, fibres[MOST_THREADS];
static dim3 places[MOST_THREADS];
static Warp warps[MOST_THREADS / WARP];
static uint64_t random_state = 1;

static struct {
    const std::function<void()> *body;
    unsigned threads, running, at_barrier, exited, fibres_used;
    unsigned unstarted[MOST_THREADS], unstarted_count, ready[MOST_THREADS], ready_count;
} block;

static uint64_t random_bits() {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return random_state >> 32;
}

/* Visits 0 to count - 1 from a random start, by a random step. */
template <class Visit>
static void in_shuffled_order(uint64_t count, Visit visit) {
    uint64_t step = 1 + random_bits() % count, at = random_bits() % count;
    while (std::gcd(step, count) != 1) step--;
    for (uint64_t i = 0; i < count; i++, at = at + step < count ? at + step : at + step - count) visit(at);
}

static void push_warp(unsigned *list, unsigned *count, unsigned warp) {
    unsigned step = unsigned(random_bits()) | 1, lane = unsigned(random_bits());
    for (unsigned i = 0; i < WARP; i++, lane += step)
        if (warp * WARP + lane % WARP < block.threads) list[(*count)++] = warp * WARP + lane % WARP;
}

static void push_block(unsigned *list, unsigned *count) {
    in_shuffled_order((block.threads + WARP - 1) / WARP,
                      [&](uint64_t warp) { push_warp(list, count, unsigned(warp)); });
}

static void become(unsigned thread) {
    block.running = thread;
    threadIdx = places[thread];
}

static void run_new_threads();

/* Saves the caller in `from`, and goes on with a thread that can run, or else back to the launcher. */
static void give_way(Fibre *from) {
    Fibre fresh, *to = &launcher;
    if (block.ready_count) {
        become(block.ready[--block.ready_count]);
        to = &fibres[block.running];
    } else if (block.unstarted_count) {
        fibre_prepare(to = &fresh, stacks[block.fibres_used++], STACK_BYTES, run_new_threads);
    }
    if (to != from) fibre_switch(from, to);
}

static void run_new_threads() {
    do {
        become(block.unstarted[--block.unstarted_count]);
        (*block.body)();
        block.exited++;
    } while (block.unstarted_count && !block.ready_count);
    Fibre finished;
    give_way(&finished);
}

uint64_t shuffle_xor(unsigned mask, uint64_t bits, int distance) {
    unsigned index = block.running / WARP, lane = block.running % WARP;
    if (mask != ~0U || unsigned(distance) >= WARP)
        crash(cudaErrorLaunchFailure, "only whole warps may shuffle");
    Warp &warp = warps[index];
    uint64_t *offered = warp.offered[warp.turn];
    offered[lane] = bits;
    if (++warp.arrived == WARP) {
        warp.arrived = 0;
        warp.turn ^= 1;
        push_warp(block.ready, &block.ready_count, index);
    }
    give_way(&fibres[block.running]);
    return offered[(lane ^ unsigned(distance)) % WARP];
}

static void run_block() {
    block.at_barrier = block.exited = block.fibres_used = 0;
    push_block(block.unstarted, &block.unstarted_count);
    give_way(&launcher);
    if (block.exited != block.threads)
        crash(cudaErrorLaunchFailure,
              "%u of %u threads wait at a barrier or a shuffle that the others never reach",
              block.threads - block.exited, block.threads);
}

static uint64_t volume(dim3 size) {
    return uint64_t(size.x) * size.y * size.z;
}

static dim3 place_of(uint64_t index, dim3 size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

static void run_grid(dim3 grid, dim3 size, const std::function<void()> &body) {
    gridDim = grid;
    blockDim = size;
    block.body = &body;
    block.threads = 0;
    for (unsigned z = 0; z < size.z; z++)
        for (unsigned y = 0; y < size.y; y++)
            for (unsigned x = 0; x < size.x; x++) places[block.threads++] = {x, y, z};
    in_shuffled_order(volume(grid), [&](uint64_t index) {
        blockIdx = place_of(index, grid);
        if (!crashed()) run_block();
    });
}

/* The limits of every compute capability from 7.5 on. */
cudaError_t launch(const cudaLaunchConfig_t &config, size_t argument_bytes, bool given_host_pointer,
                   std::function<void()> thread) {
    Call call;
    if (call.status) return call.status;
    dim3 grid = config.gridDim, size = config.blockDim;
    if (!volume(grid) || grid.x > INT32_MAX || std::max(grid.y, grid.z) > 65535 || !volume(size) ||
        volume(size) > MOST_THREADS || size.z > 64 || argument_bytes > MOST_ARGUMENT_BYTES)
        return crash(cudaErrorInvalidConfiguration,
                     "a launch of %ux%ux%u blocks of %ux%ux%u is past the limits", grid.x, grid.y, grid.z,
                     size.x, size.y, size.z);
    if (given_host_pointer)
        return crash(cudaErrorIllegalAddress, "a kernel was given a pointer to host memory");
    controls.counts.launches++;
    return enqueue(config.stream, [=, body = std::move(thread)] { run_grid(grid, size, body); });
}

} // namespace standin

void __syncthreads() {
    using namespace standin;
    if (++block.at_barrier == block.threads) {
        block.at_barrier = 0;
        push_block(block.ready, &block.ready_count);
    }
    give_way(&fibres[block.running]);
}
