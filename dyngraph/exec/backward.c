#include "dyngraph/exec/backward.h"
#include "dyngraph/exec/batch.h"
#include "dyngraph/exec/checking.h"
#include "dyngraph/exec/forward.h"
#include "dyngraph/exec/profile.h"
#include "dyngraph/ops.h"

/* Finds the nodes that the loss's gradient reaches, and gives each a zeroed gradient. */
typedef struct {
    dg_graph *graph;
    uint64_t mark;
    float *zero_start, *zero_end; /* Gradients mostly lie side by side, and are zeroed in runs. */
} preparation;

static void zero_run(preparation *state) {
    if (state->zero_start)
        dg_queue_fill(&state->graph->queue, state->zero_start, 0, state->zero_end - state->zero_start);
}

__attribute__((noinline)) static bool place_gradient_slowly(dg_queue *queue, dg_node *node, size_t bytes) {
    dg_refusal refusal;
    node->gradient = dg_arena_alloc_slow(node->pool->memory, DG_VALUES, bytes, &refusal);
    return node->gradient || dg_queue_fail(queue, DG_ERROR_MEMORY, "the gradient of %s %s: %s",
                                           node->op->name, DG_EXTENT_TEXT(&node->shape), refusal.message);
}

__attribute__((always_inline)) static inline bool reach_owner(preparation *state, dg_node *node) {
    node->mark = state->mark;
    int64_t floats = dg_extent_count(&node->shape) * (1 + node->op->extra_results);
    if (!node->gradient) {
        size_t bytes = (size_t)floats * sizeof(float);
        node->gradient = dg_arena_try_alloc(node->pool->memory, DG_VALUES, bytes);
        if (!node->gradient && !place_gradient_slowly(&state->graph->queue, node, bytes)) return false;
    }
    if ((uintptr_t)node->gradient - (uintptr_t)state->zero_end >= DG_VALUE_ALIGNMENT) {
        zero_run(state);
        state->zero_start = node->gradient;
    }
    state->zero_end = node->gradient + floats;
    return true;
}

__attribute__((always_inline)) static inline bool reach(preparation *state, dg_node *node) {
    if ((node->flags & (DG_NODE_NEEDS_GRADIENT | DG_NODE_PARAMETER)) != DG_NODE_NEEDS_GRADIENT ||
        node->mark == state->mark)
        return true;
    if (!node->op->view) return reach_owner(state, node);
    /* A view has nothing to run, so it stays unmarked and drops out of the plan. */
    dg_node *owner = node->args[0];
    if (owner->mark != state->mark && !reach_owner(state, owner)) return false;
    node->gradient = owner->gradient + *(int64_t *)dg_attributes(node);
    return true;
}

/* Cuts each batch down to the nodes that are reached, which move to its front; `reached` gets their number.
 */
static bool prepare(dg_pass *pass, const dg_plan *plan, uint32_t *reached) {
    dg_graph *graph = pass->graph;
    preparation state = {.graph = graph, .mark = ++graph->marks};
    uint64_t now = dg_context_fresh_time(graph->queue.context);
    if (!reach(&state, pass->loss)) return false;
    dg_node **nodes = plan->nodes + plan->node_count;
    for (size_t i = plan->batch_count; i-- > 0;) {
        nodes -= plan->batch_sizes[i];
        uint32_t count = 0;
        for (uint32_t j = 0; j < plan->batch_sizes[i]; j++) {
            dg_node *node = nodes[j];
            if (node->mark != state.mark) continue;
            nodes[count++] = node;
            uint32_t flags = 0;
            for (uint32_t k = 0; k < node->arg_count; k++) {
                flags |= node->args[k]->flags;
                if (!reach(&state, node->args[k])) return false;
            }
            if ((flags & DG_NODE_GONE || node->built_at != now) &&
                !dg_check_arguments(graph, node, "differentiated"))
                return false;
        }
        reached[i] = count;
    }
    zero_run(&state);
    return true;
}

static bool run_in_reverse(dg_pass *pass, const dg_plan *plan, const uint32_t *reached) {
    dg_graph *graph = pass->graph;
    dg_queue *queue = &graph->queue;
    dg_batch batch = {.queue = queue, .backend = queue->backend, .call = &queue->call, .pass = pass};
    dg_node **nodes = plan->nodes + plan->node_count;
    for (size_t i = plan->batch_count; i-- > 0;) {
        nodes -= plan->batch_sizes[i];
        if (!reached[i]) continue;
        double start = dg_profile_clock(graph);
        batch.nodes = nodes;
        batch.count = reached[i];
        batch.width = nodes[0]->width;
        batch.rows = 0;
        for (size_t j = 0; j < batch.count; j++) batch.rows += dg_row_count(nodes[j]);
        nodes[0]->op->backward(&batch);
        dg_queue_next_batch(queue);
        if (!dg_queue_ok(queue)) return false;
        if (graph->profile) dg_profile_add(graph, nodes[0]->op->name, "backward", batch.count, start);
        if (queue->context->checking && !dg_check_gradients(graph, nodes[0])) return false;
    }
    return true;
}

/* State that is carried past an update must be computed before it. What can never be computed is left to say
 * so when it is used. */
static bool compute_carried(dg_graph *graph) {
    dg_pool *pool = graph->pools;
    while (pool && !pool->carried) pool = pool->next;
    if (!pool) return true;
    dg_planner planner;
    dg_planner_begin(&planner, graph, false);
    for (; pool; pool = pool->next)
        for (dg_note *note = pool->carried; note; note = note->next) dg_planner_add(&planner, note->node);
    if (!planner.refused) dg_queue_take_error(&graph->queue, NULL);
    dg_plan plan = dg_planner_finish(&planner);
    if (!dg_run_plan(graph, &plan)) return false;
    for (pool = graph->pools; pool; pool = pool->next) pool->carried = NULL;
    return true;
}

static bool check_request(dg_pass *pass) {
    dg_queue *queue = &pass->graph->queue;
    const dg_node *loss = pass->loss;
    if (!pass->gradients || pass->gradients->queue.context != queue->context)
        return dg_queue_fail(queue, DG_ERROR_ARGUMENT,
                             "backward: needs gradients of the graph's own context");
    if (loss->shape.size != 1)
        return dg_queue_fail(queue, DG_ERROR_SHAPE, "backward: a loss has one value an example, unlike %s %s",
                             loss->op->name, DG_EXTENT_TEXT(&loss->shape));
    if (loss->flags & DG_NODE_GRADIENTS_OFF)
        return dg_queue_fail(queue, DG_ERROR_ARGUMENT, "backward: the loss was built with gradients off");
    return true;
}

static bool differentiate(dg_pass *pass) {
    dg_graph *graph = pass->graph;
    dg_plan plan = dg_plan_for(graph, pass->loss, true);
    if (!dg_run_plan(graph, &plan) || !compute_carried(graph)) return false;
    if (!(pass->loss->flags & DG_NODE_NEEDS_GRADIENT)) return true;
    double start = dg_profile_clock(graph);
    uint32_t *reached = dg_queue_scratch(&graph->queue, DG_RECORDS, plan.batch_count * sizeof *reached);
    if (!reached || !prepare(pass, &plan, reached)) return false;
    dg_queue_fill(&graph->queue, pass->loss->gradient, 1, pass->loss->shape.batch);
    if (graph->profile) dg_profile_add(graph, "gradients", "schedule", plan.node_count, start);
    return run_in_reverse(pass, &plan, reached) && dg_pass_reserve(pass);
}

dg_status dg_pass_begin(dg_pass *pass, dg_expr loss, dg_gradients *gradients) {
    dg_node *node = dg_node_of(loss);
    if (node && node->flags & DG_NODE_PARAMETER) node = dg_node_of(loss = dg_scale_shift(loss, 1, 0));
    if (!node) return dg_failure_status(dg_reject_handle(dg_expr_graph(loss), "backward", loss));
    *pass = (dg_pass){.graph = loss.pool->graph, .gradients = gradients, .loss = node};
    if (!check_request(pass) || !differentiate(pass) || !dg_queue_ok(&pass->graph->queue))
        return dg_pass_end(pass);
    dg_queue_barrier(&pass->graph->queue);
    return DG_OK;
}

dg_status dg_backward(dg_expr loss, dg_gradients *gradients) {
    dg_pass pass = {0};
    dg_status status = dg_pass_begin(&pass, loss, gradients);
    if (status != DG_OK) return status;
    for (dg_slot *slot = pass.slots; slot; slot = slot->next_in_pass) dg_pass_commit(&pass, slot);
    return dg_pass_end(&pass);
}
