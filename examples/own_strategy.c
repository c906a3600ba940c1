/* Plugs in a pool strategy and a source of chunks from outside the library, and runs a deep network in them.
 * Given a trace, it replays that instead. */
#include <dyngraph.h>

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAGE_BYTES = 16 << 10, WIDTH = 256, LAYERS = 200 };

/* The strategy: pages that count their live blocks, and go back to the context when the last one dies. */
typedef struct page {
    struct page *older;
    char *start;
    size_t size, used, blocks;
} page;

static void *allocate(void *closure, dg_pool_heap *heap, void *state, size_t bytes) {
    (void)closure;
    page **newest = state;
    if (!*newest || (*newest)->used + bytes > (*newest)->size) {
        size_t size = bytes > PAGE_BYTES ? bytes : PAGE_BYTES;
        page *added = dg_pool_heap_note(heap, sizeof *added);
        char *start = added ? dg_pool_heap_chunk(heap, size) : NULL;
        if (!start) return NULL;
        *added = (page){.older = *newest, .start = start, .size = size};
        *newest = added;
    }
    (*newest)->blocks++;
    (*newest)->used += bytes;
    return (*newest)->start + (*newest)->used - bytes;
}

static void release(void *closure, dg_pool_heap *heap, void *state, void *block, size_t bytes) {
    (void)closure, (void)bytes;
    page **link = state;
    while ((uintptr_t)block - (uintptr_t)(*link)->start >= (*link)->size) link = &(*link)->older;
    if (--(*link)->blocks > 0) return;
    dg_pool_heap_return(heap, (*link)->start);
    *link = (*link)->older;
}

/* The source: the C library's memory, counted. It could as well be pinned, shared or on one NUMA node. */
static void *acquire_chunk(void *closure, size_t bytes) {
    void *chunk = aligned_alloc(64, bytes);
    if (chunk) *(size_t *)closure += bytes;
    return chunk;
}

static void release_chunk(void *closure, void *chunk, size_t bytes) {
    *(size_t *)closure -= bytes;
    free(chunk);
}

static dg_status run_network(dg_context *context, dg_error *error) {
    dg_graph *graph = dg_graph_new(context, error);
    if (!graph) return error->status;
    dg_graph_set_gradients(graph, false);
    dg_pool_set_transient(dg_graph_current_pool(graph), true);
    dg_expr x = dg_constant(graph, DG_SHAPE(WIDTH), 1);
    for (int layer = 0; layer < LAYERS; layer++) x = dg_add(dg_softmax(x), x);
    float sum = 0;
    if (dg_read(dg_sum_elements(x), &sum, 1) == DG_OK) printf("the sum after %d layers is %g\n", LAYERS, sum);
    *error = *dg_graph_error(graph);
    dg_graph_free(graph);
    return error->status;
}

static dg_status replay(dg_context *context, const char *path, dg_error *error) {
    dg_trace *trace = dg_trace_load(path, error);
    dg_status status = trace ? dg_trace_replay(trace, context, NULL, NULL, error) : error->status;
    dg_trace_free(trace);
    return status;
}

int main(int count, char **words) {
    size_t held = 0;
    const dg_pool_strategy *pages = DG_POOL_STRATEGY(.name = "pages", .state_bytes = sizeof(page *),
                                                     .allocate = allocate, .release = release);
    const dg_memory_source *counted =
        DG_MEMORY_SOURCE(.closure = &held, .acquire = acquire_chunk, .release = release_chunk);
    dg_error error;
    dg_context *context = dg_context_new(DG_CONTEXT_OPTIONS(.strategies = &pages, .strategy_count = 1,
                                                            .pool_strategy = "pages", .source = counted),
                                         &error);
    bool done =
        context && (count > 1 ? replay(context, words[1], &error) : run_network(context, &error)) == DG_OK;
    if (done)
        printf("the source gave %zu bytes for values\n", held);
    else
        (void)fprintf(stderr, "%s\n", error.message);
    dg_context_free(context);
    return done && held == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
