/* Random programs of building, reading, keeping, clearing, evicting, differentiating and updating. Each runs
 * beside an eager twin that has one pool and no batching. Every answer must be the twin's, and every failure
 * one that the rules allow. */
#include "tests/support/fixture.h"

#include <stdlib.h>

enum {
    WIDTH = 4,
    POOLS = 3,
    ACTIONS = 160,
    MOST_EXPRS = 2 * ACTIONS + 1,
    RECENT = 12,
    LARGEST = 4 * WIDTH * WIDTH
};
enum { LAZY, EAGER, SIDES };
enum { DROPS = 1, BUDGET = 2, UPDATES = 4, UNBATCHED = 8, VARIANTS = 16 };

typedef struct {
    dg_graph *graph;
    dg_model *model;
    dg_gradients *gradients;
    dg_linear linear;
    dg_lstm lstm;
    dg_param *table, *recurrent, *filters, *vector;
    dg_expr exprs[MOST_EXPRS];
} side;

/* What has happened to an expression, or to something that it was made from. */
typedef struct {
    int pool;
    bool cleared, ancestor_cleared, outdated;
    int arguments[4];
} history;

static struct {
    side sides[SIDES];
    history histories[MOST_EXPRS];
    dg_pool *pools[POOLS];
    int count, variant, answers;
    uint64_t seed;
} program;

static uint32_t below(uint32_t limit) {
    return random_below(&program.seed, limit);
}

static int pick(void) {
    int index = 0;
    for (int tries = 0; tries < 6; tries++) {
        index = program.count - 1 - (int)below(program.count < RECENT ? (uint32_t)program.count : RECENT);
        if (dg_expr_status(program.sides[LAZY].exprs[index]) == DG_OK) break;
    }
    return index;
}

static void open_side(side *self, dg_context *own) {
    self->graph = dg_graph_new(own, NULL);
    self->model = dg_model_new(own, "network", 5, NULL);
    self->linear = dg_linear_add(self->model, "linear", WIDTH, WIDTH, true);
    self->lstm = dg_lstm_add(self->model, "lstm", WIDTH, WIDTH);
    self->table = dg_model_add_table(self->model, "table", DG_SHAPE(3, WIDTH), DG_GLOROT);
    self->recurrent = dg_model_add(self->model, "recurrent", DG_SHAPE((int64_t)4 * WIDTH, WIDTH), DG_GLOROT);
    self->filters = dg_model_add(self->model, "filters", DG_SHAPE(WIDTH, (int64_t)2 * WIDTH), DG_GLOROT);
    self->vector = dg_model_add(self->model, "vector", DG_SHAPE(WIDTH), DG_GLOROT);
    self->gradients = dg_gradients_new(self->model, NULL);
    ck_assert_ptr_nonnull(self->gradients);
}

enum { SOURCE_KINDS = 3, FIRST_CELL = 21, KINDS = 25 };
static const int argument_counts[KINDS] = {0, 0, 0, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2,
                                           3, 3, 2, 1, 1, 1, 1, 2, 3, 3, 2, 3};

static dg_expr constant_tanh(dg_graph *own, dg_expr x) {
    dg_graph_set_gradients(own, false);
    dg_expr y = dg_tanh(x);
    dg_graph_set_gradients(own, true);
    return dg_add(y, x);
}

/* The gates serve one cell, or also a second cell, or also a view. */
static dg_lstm_state cells_on_gates(const side *self, const dg_expr *x, int32_t uses) {
    dg_expr u = dg_parameter(self->graph, self->recurrent), gates = dg_affine(u, x[0], DG_NONE);
    dg_lstm_state state = dg_lstm_affine_cell(u, (dg_lstm_state){x[1], x[2]}, gates, 1);
    if (uses == 1) return dg_lstm_affine_cell(u, state, gates, 1);
    if (uses == 2) state.h = dg_multiply(state.h, dg_slice(gates, 0, 1, 1 + WIDTH));
    return state;
}

static dg_lstm_state build_on(const side *self, int kind, const dg_expr *x, dg_pool *pool, int32_t entry) {
    dg_expr y;
    switch (kind) {
    case 0: y = dg_lookup(self->graph, self->table, entry); break;
    case 1: y = dg_lookup_batch(self->graph, self->table, INDICES(entry, 1)); break;
    case 2: y = dg_input(self->graph, DG_SHAPE(WIDTH), FLOATS(0.5F, -1, (float)entry, 0.25F)); break;
    case 3: y = dg_tanh(x[0]); break;
    case 4: y = dg_linear_apply(&self->linear, x[0]); break;
    case 5: y = dg_keep(x[0], pool); break;
    case 6: y = dg_detach(x[0]); break;
    case 7: y = dg_tanh(dg_dropout(x[0], 0.5F)); break;
    case 8: y = dg_reshape(x[0], DG_SHAPE(WIDTH)); break;
    case 9: y = dg_tanh(dg_add(x[0], x[1])); break;
    case 10: y = dg_multiply(dg_sigmoid(x[0]), x[1]); break;
    case 11: y = dg_slice(dg_concat(x, 2, 0), 0, 1, 1 + WIDTH); break;
    case 12: y = dg_tanh(dg_sum_batch(dg_sum(EXPRS(x[0], x[1], x[0])))); break;
    case 13: y = dg_tanh(dg_matmul(dg_stack(EXPRS(x[0], x[1], x[1], x[0])), x[2])); break;
    case 14: y = dg_attention(x[0], dg_stack(x + 1, 2), dg_stack(x, 2), NULL); break;
    case 15:
        y = dg_conv1d(dg_stack(x, 2), dg_parameter(self->graph, self->filters), DG_NONE, entry, 0);
        y = dg_tanh(dg_sum_axis(y, 0));
        break;
    case 16: y = dg_softmax(dg_select(x[0], 0, INDICES(entry, 3, 0, 3))); break;
    case 17: y = dg_tanh(dg_add(x[0], dg_parameter(self->graph, self->vector))); break;
    case 18: y = dg_tanh(constant_tanh(self->graph, x[0])); break;
    case 19: y = dg_subtract(x[0], dg_logsumexp(x[0])); break;
    case 20: y = dg_tanh(dg_add(dg_reshape(x[0], DG_SHAPE(WIDTH)), x[1])); break;
    case FIRST_CELL: return cells_on_gates(self, x, entry);
    case 22: return dg_tree_lstm_cell(dg_concat(x, 3, 0), x, x + 1, (size_t)entry);
    case 23: return dg_lstm_step(&self->lstm, dg_lstm_step(&self->lstm, (dg_lstm_state){0}, x[0]), x[1]);
    default: return dg_lstm_step(&self->lstm, (dg_lstm_state){x[1], x[2]}, x[0]);
    }
    return (dg_lstm_state){y, DG_NONE};
}

static void build(void) {
    int kind = (int)below(program.count ? KINDS : SOURCE_KINDS), pool = (int)below(POOLS);
    history made = {.pool = pool, .arguments = {-1, -1, -1, -1}};
    for (int i = 0; i < argument_counts[kind]; i++) made.arguments[i] = pick();
    int32_t entry = (int32_t)below(3);
    for (int s = 0; s < SIDES; s++) {
        side *self = &program.sides[s];
        dg_expr x[3] = {0};
        for (int i = 0; i < argument_counts[kind]; i++) x[i] = self->exprs[made.arguments[i]];
        if (s == LAZY) dg_use(self->graph, program.pools[pool]);
        dg_graph_set_seed(self->graph, program.seed);
        dg_lstm_state y = build_on(self, kind, x, dg_graph_current_pool(self->graph), entry);
        if (s == EAGER)
            ck_assert_int_eq(dg_forward((dg_expr[]){y.h, y.c}, kind >= FIRST_CELL ? 2 : 1), DG_OK);
        self->exprs[program.count] = y.h;
        self->exprs[program.count + 1] = y.c;
    }
    for (int i = 0; i < (kind >= FIRST_CELL ? 2 : 1); i++) program.histories[program.count++] = made;
}

static void inherit_histories(void) {
    for (int i = 0; i < program.count; i++) {
        history *own = &program.histories[i];
        for (const int *argument = own->arguments; *argument >= 0; argument++) {
            const history *from = &program.histories[*argument];
            own->ancestor_cleared |= from->cleared || from->ancestor_cleared;
            own->outdated |= from->outdated;
        }
    }
}

static void assert_allowed(dg_status status, int index, bool backward) {
    inherit_histories();
    const history *own = &program.histories[index];
    bool never_built = dg_expr_status(program.sides[LAZY].exprs[index]) != DG_OK;
    /* A clear reports one cause for all the dependants that it could not compute. */
    bool clears_may_fail = program.variant & (DROPS | BUDGET | UPDATES) && own->ancestor_cleared;
    bool allowed =
        (status == DG_ERROR_MEMORY && program.variant & BUDGET) ||
        (status == DG_ERROR_VERSION && (own->outdated || (clears_may_fail && program.variant & UPDATES))) ||
        (status == DG_ERROR_STALE &&
         (own->cleared || clears_may_fail || ((backward || never_built) && own->ancestor_cleared)));
    if (!allowed)
        ck_abort_msg("expression %d: %s", index, dg_graph_error(program.sides[LAZY].graph)->message);
}

static void read_one(void) {
    int index = pick();
    float values[SIDES][2 * WIDTH];
    size_t count = (size_t)dg_shape_count(dg_expr_shape(program.sides[EAGER].exprs[index]));
    dg_read(program.sides[EAGER].exprs[index], values[EAGER], count);
    dg_status status = dg_read(program.sides[LAZY].exprs[index], values[LAZY], count);
    if (status != DG_OK) {
        assert_allowed(status, index, false);
        return;
    }
    ASSERT_CLOSE(values[LAZY], values[EAGER], count, 1e-4F);
    program.answers++;
}

static dg_status backward_on(const side *self, int index) {
    const float seed[2 * WIDTH] = {1, -2, 0.5F, 1, 2, 1, -1, 0.25F};
    size_t count = (size_t)dg_shape_count(dg_expr_shape(program.sides[EAGER].exprs[index]));
    return dg_backward_from(self->exprs[index], seed, count, self->gradients);
}

static void differentiate(void) {
    int index = pick();
    dg_status status = backward_on(&program.sides[LAZY], index);
    if (status == DG_OK)
        ck_assert_int_eq(backward_on(&program.sides[EAGER], index), DG_OK);
    else
        assert_allowed(status, index, true);
    for (size_t i = 0; i < dg_model_count(program.sides[LAZY].model); i++) {
        float sums[SIDES][LARGEST];
        size_t count = 0;
        for (int s = 0; s < SIDES; s++) {
            const dg_param *param = dg_model_at(program.sides[s].model, i);
            count = (size_t)dg_shape_count(dg_param_shape(param));
            dg_gradients_read(program.sides[s].gradients, param, sums[s], count, NULL);
        }
        ASSERT_CLOSE(sums[LAZY], sums[EAGER], count, 2e-4F);
    }
}

static void clear_one(void) {
    int pool = (int)below(POOLS);
    dg_status status = dg_pool_clear(program.pools[pool]);
    ck_assert(status == DG_OK || program.variant & (DROPS | BUDGET | UPDATES));
    ck_assert_uint_eq(stats_of(program.pools[pool]).live_bytes, 0);
    for (int i = 0; i < program.count; i++) program.histories[i].cleared |= program.histories[i].pool == pool;
}

static void update(void) {
    size_t which = below((uint32_t)dg_model_count(program.sides[LAZY].model));
    float value = random_float(&program.seed);
    for (int s = 0; s < SIDES; s++)
        dg_param_write(dg_model_at(program.sides[s].model, which), 1, &value, 1, NULL);
    for (int i = 0; i < program.count; i++) program.histories[i].outdated = true;
}

static void switch_transience(void) {
    dg_pool *pool = program.pools[below(POOLS)];
    dg_pool_set_transient(pool, below(2));
}

static void act(void) {
    uint32_t choice = program.count ? below(100) : 0;
    dg_graph_clear_error(program.sides[LAZY].graph);
    if (choice < 72)
        build();
    else if (choice < 82)
        read_one();
    else if (choice < 91)
        differentiate();
    else if (choice < 93)
        clear_one();
    else if (choice == 93 && program.variant & DROPS)
        switch_transience();
    else if (choice < 99 && program.variant & DROPS)
        dg_pool_evict(program.pools[below(POOLS)]);
    else if (choice == 99 && program.variant & UPDATES)
        update();
}

static const char *any_strategy(void) {
    uint32_t count = 0;
    while (dg_pool_strategy_name(context, count)) count++;
    return dg_pool_strategy_name(context, below(count));
}

static void run_program(uint64_t seed, int variant, dg_context *eager) {
    program.seed = seed;
    program.variant = variant;
    program.count = 0;
    open_side(&program.sides[LAZY], context);
    open_side(&program.sides[EAGER], eager);
    dg_graph_set_batching(program.sides[LAZY].graph, !(variant & UNBATCHED));
    dg_graph_set_batching(program.sides[EAGER].graph, false);
    dg_graph_set_sharing(program.sides[EAGER].graph, false);
    for (int i = 0; i < POOLS; i++) {
        program.pools[i] = dg_graph_pool(program.sides[LAZY].graph, (const char *[]){"a", "b", "c"}[i]);
        if (below(2)) ck_assert_int_eq(dg_pool_set_strategy(program.pools[i], any_strategy()), DG_OK);
        dg_pool_set_transient(program.pools[i], variant & DROPS && below(2));
    }
    dg_context_trim(context);
    dg_context_reset_peaks(context);
    size_t limit = variant & BUDGET ? reserved_bytes() + 20000 + below(60000) : 0;
    ck_assert_int_eq(dg_context_set_memory_limit(context, limit, NULL), DG_OK);
    for (int i = 0; i < ACTIONS; i++) act();
    dg_memory_stats stats = DG_MEMORY_STATS;
    dg_context_get_stats(context, &stats);
    ck_assert(!limit || stats.peak_reserved_bytes <= limit);
    dg_context_set_memory_limit(context, 0, NULL);
    for (int s = 0; s < SIDES; s++) {
        dg_gradients_free(program.sides[s].gradients);
        dg_graph_free(program.sides[s].graph);
        dg_model_free(program.sides[s].model);
    }
}

START_TEST(programs_agree_with_an_eager_twin) {
    int programs = getenv("DYNGRAPH_TEST_QUICK") || !fixture_is_on_cpu() ? 2 : 40;
    dg_context *eager = dg_context_new(DG_CONTEXT_OPTIONS(.isa = "reference"), NULL);
    program.answers = 0;
    for (int i = 0; i < programs; i++) run_program((uint64_t)i * VARIANTS + (uint64_t)_i, _i, eager);
    dg_context_free(eager);
    ck_assert_int_gt(program.answers, programs);
}
END_TEST

const char *add_tests(TCase *tests) {
    use_fixture(tests);
    tcase_add_loop_test(tests, programs_agree_with_an_eager_twin, 0, VARIANTS);
    return "exec/random programs";
}
