/* Each thread takes the next group of sources, and keeps copies of the results in a pool of its graph.
 * Between its own groups, the first thread hands on those that are ready. */
#include "dyngraph/models/seq2seq/crew.h"

#include <stdatomic.h>

typedef struct {
    const search_crew *crew;
    const token_sequence *sources;
    size_t count, group;
    dg_search_options options;
    dg_search_receiver receive;
    void *closure;
    _Atomic(const dg_search_result *) *results;
    atomic_size_t taken;
    atomic_bool failed;
    size_t delivered;
    bool cancelled;
} shift;

typedef struct {
    shift *all;
    dg_pool *pool;
    size_t first; /* Of its present group. */
} member;

static dg_graph *graph_of(const search_crew *crew, size_t index) {
    return index ? crew->helpers.items[index - 1] : crew->graph;
}

static dg_pool *results_pool(dg_graph *graph) {
    return dg_graph_pool(graph, "search-results");
}

static void *copy_to(dg_pool *pool, const void *from, size_t bytes) {
    void *copy = dg_pool_alloc(pool, bytes ? bytes : 1);
    return copy && bytes ? memcpy(copy, from, bytes) : copy;
}

static const dg_search_result *copy_result(dg_pool *pool, const dg_search_result *result) {
    dg_search_result *copy = copy_to(pool, result, sizeof *result);
    dg_hypothesis *list = copy_to(pool, result->hypotheses, result->count * sizeof *list);
    if (!copy || !list) return NULL;
    copy->hypotheses = list;
    for (dg_hypothesis *each = list; each < list + result->count; each++) {
        each->tokens = copy_to(pool, each->tokens, (size_t)each->length * sizeof *each->tokens);
        each->token_scores = copy_to(pool, each->token_scores, (size_t)each->length * sizeof(float));
        if (!each->tokens || !each->token_scores) return NULL;
    }
    return copy;
}

static bool keep_result(void *closure, size_t source, const dg_search_result *result) {
    const member *self = closure;
    const dg_search_result *copy = result->error ? NULL : copy_result(self->pool, result);
    self->all->results[self->first + source] = copy;
    if (!copy) self->all->failed = true;
    return copy != NULL;
}

static void deliver_ready(shift *all) {
    for (; !all->cancelled && all->delivered < all->count && all->results[all->delivered]; all->delivered++)
        all->cancelled = !all->receive(all->closure, all->delivered, all->results[all->delivered]);
    if (all->cancelled) all->taken = all->count;
}

static void work(void *closure, size_t index) {
    shift *all = closure;
    dg_graph *graph = graph_of(all->crew, index);
    member self = {all, results_pool(graph), 0};
    if (!self.pool) all->failed = true;
    while (!all->failed && (self.first = atomic_fetch_add(&all->taken, all->group)) < all->count) {
        size_t left = all->count - self.first;
        dg_search_options options = all->options;
        if (options.max_lengths) options.max_lengths += self.first;
        if (seq2seq_search(all->crew->net, graph, all->sources + self.first,
                           left < all->group ? left : all->group, options, keep_result, &self, NULL) != DG_OK)
            all->failed = true;
        if (index == 0) deliver_ready(all);
    }
}

/* Returns how many threads have a graph. */
static size_t hire(search_crew *crew, size_t wanted) {
    bool batching = dg_graph_set_batching(crew->graph, true);
    dg_graph_set_batching(crew->graph, batching);
    while (crew->helpers.count + 1 < wanted) {
        dg_graph *graph = dg_graph_new(dg_graph_context(crew->graph), NULL);
        if (!graph || !array_push(&crew->helpers, graph)) {
            dg_graph_free(graph);
            return crew->helpers.count + 1;
        }
        dg_graph_set_batching(graph, batching);
    }
    return wanted;
}

static void run_shift(shift *all, size_t threads) {
    size_t most = (size_t)all->options.max_together, even = (all->count + threads - 1) / threads;
    all->group = even < most ? even : most;
    dg_context_run(dg_graph_context(all->crew->graph), threads, work, all);
    deliver_ready(all);
    for (size_t i = 0; i < threads; i++) {
        dg_graph *graph = graph_of(all->crew, i);
        dg_pool *pool = results_pool(graph);
        if (pool) dg_pool_delete(pool);
        dg_graph_clear_error(graph);
    }
}

void crew_search(search_crew *crew, const token_sequence *sources, size_t count, dg_search_options options,
                 dg_search_receiver receive, void *closure) {
    size_t awake = (size_t)dg_context_threads(dg_graph_context(crew->graph)) - crew->resting;
    size_t threads = hire(crew, awake < count ? awake : count);
    shift all = {.crew = crew,
                 .sources = sources,
                 .count = count,
                 .options = options,
                 .receive = receive,
                 .closure = closure};
    if (threads > 1 && (all.results = calloc(count, sizeof *all.results))) run_shift(&all, threads);
    free((void *)all.results);
    if (all.failed)
        crew->resting += awake / 2;
    else if (crew->resting)
        crew->resting--;
}

void crew_dismiss(search_crew *crew) {
    for (size_t i = 0; i < crew->helpers.count; i++) dg_graph_free(crew->helpers.items[i]);
    array_free(&crew->helpers);
}
