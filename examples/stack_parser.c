/* A stack-LSTM dependency parser, trained on a few sentences and decoded by beam search within a budget. Its
 * state is a stack of any depth, not a fixed set of vectors, so it drives the search's stepper itself. */
#include <dyngraph.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_WORDS = 8,
    WIDTH = 24,
    PAIR = 2 * WIDTH,
    SENTENCES = 7,
    EPOCHS = 30,
    BEAM = 4,
    BUDGET = 512 << 10
};                                    /* The budget includes the weights. */
enum { SHIFT, LEFT, RIGHT, ACTIONS }; /* LEFT makes the top of the stack the head of the word below it. */
enum { THE, A, OLD, CAT, DOG, BIRD, SEES, CHASES, SLEEPS, WORDS };

typedef struct {
    int length;
    int32_t words[MAX_WORDS];
    int heads[MAX_WORDS]; /* The root's is -1. */
} sentence;

static const sentence training[SENTENCES] = {
    {3, {THE, CAT, SLEEPS}, {1, 2, -1}},
    {4, {THE, OLD, DOG, SLEEPS}, {2, 2, 3, -1}},
    {5, {THE, DOG, SEES, A, BIRD}, {1, 2, -1, 4, 2}},
    {5, {A, BIRD, CHASES, THE, CAT}, {1, 2, -1, 4, 2}},
    {6, {A, CAT, CHASES, THE, OLD, DOG}, {1, 2, -1, 5, 5, 2}},
    {6, {THE, OLD, BIRD, SEES, THE, DOG}, {2, 2, 3, -1, 5, 3}},
    {6, {THE, BIRD, SEES, THE, OLD, CAT}, {1, 2, -1, 5, 5, 2}},
};
static const sentence unseen = {7, {THE, OLD, CAT, CHASES, THE, OLD, BIRD}, {2, 2, 3, -1, 6, 6, 3}};

typedef struct {
    dg_graph *graph;
    dg_param *words;
    dg_lstm stack;
    dg_linear compose, hidden, output;
} parser;

/* A plain value: copying it branches the parse. Entry 0 is the empty stack. */
typedef struct {
    int depth, next, heads[MAX_WORDS];
    struct entry {
        int word;
        dg_expr phrase;
        dg_lstm_state state;
    } stack[MAX_WORDS + 1];
} parse;

static dg_expr pair(dg_expr a, dg_expr b) {
    return dg_concat((dg_expr[]){a, b}, 2, 0);
}

static void push(const parser *net, parse *p, int word, dg_expr phrase) {
    dg_lstm_state state = dg_lstm_step(&net->stack, p->stack[p->depth].state, phrase);
    p->stack[++p->depth] = (struct entry){word, phrase, state};
}

static void act(const parser *net, const sentence *s, parse *p, int32_t action) {
    if (action == SHIFT) {
        p->heads[p->next] = -1;
        push(net, p, p->next, dg_lookup(net->graph, net->words, s->words[p->next]));
        p->next++;
        return;
    }
    struct entry head = p->stack[p->depth - (action == RIGHT)], child = p->stack[p->depth - (action == LEFT)];
    p->heads[child.word] = head.word;
    p->depth -= 2;
    push(net, p, head.word, dg_tanh(dg_linear_apply(&net->compose, pair(head.phrase, child.phrase))));
}

static dg_expr logits(const parser *net, const sentence *s, const parse *p) {
    dg_expr next = dg_lookup(net->graph, net->words, p->next < s->length ? s->words[p->next] : WORDS);
    dg_expr hidden = dg_tanh(dg_linear_apply(&net->hidden, pair(p->stack[p->depth].state.h, next)));
    float reduce = p->depth > 1 ? 0 : -INFINITY,
          mask[ACTIONS] = {p->next < s->length ? 0 : -INFINITY, reduce, reduce};
    return dg_add(dg_linear_apply(&net->output, hidden), dg_input(net->graph, DG_SHAPE(ACTIONS), mask));
}

static int32_t oracle(const sentence *s, const parse *p) {
    if (p->depth < 2) return SHIFT;
    int top = p->stack[p->depth].word, below = p->stack[p->depth - 1].word;
    if (s->heads[below] == top) return LEFT;
    for (int i = p->next; i < s->length; i++)
        if (s->heads[i] == top) return SHIFT;
    return s->heads[top] == below ? RIGHT : SHIFT;
}

/* The first action is always a shift, and 2n - 2 more follow. */
static dg_expr loss(const parser *net, const sentence *s) {
    dg_expr losses[2 * MAX_WORDS];
    parse p = {0};
    int32_t action = SHIFT;
    for (int t = 0; t < 2 * s->length - 2; t++) {
        act(net, s, &p, action);
        action = oracle(s, &p);
        losses[t] = dg_cross_entropy(logits(net, s, &p), action);
    }
    return dg_sum(losses, 2 * s->length - 2);
}

static bool train(const parser *net, dg_model *model, dg_error *error) {
    dg_gradients *gradients = dg_gradients_new(model, error);
    dg_trainer *trainer =
        gradients ? dg_trainer_new(model, DG_TRAINER_OPTIONS(.learning_rate = 0.01F), error) : NULL;
    for (int i = 0; error->status == DG_OK && i < EPOCHS * SENTENCES; i++) {
        if (dg_trainer_step(trainer, loss(net, &training[i % SENTENCES]), gradients, NULL) != DG_OK)
            *error = *dg_graph_error(net->graph);
        dg_graph_clear(net->graph);
    }
    dg_trainer_free(trainer);
    dg_gradients_free(gradients);
    return error->status == DG_OK;
}

/* Stacks share their lower entries, so they last for the sentence. What scores a step is freed after it. */
static bool decode(const parser *net, const sentence *s, parse *best, dg_error *error) {
    dg_graph *graph = net->graph;
    dg_pool *stacks = dg_graph_pool(graph, "stacks"), *step = dg_graph_pool(graph, "step");
    dg_search *search = dg_search_begin(
        graph, stacks, 1,
        DG_SEARCH_OPTIONS(.beam = BEAM, .start_token = SHIFT, .max_length = 2 * s->length - 2));
    parse parents[BEAM] = {0}, beam[BEAM];
    for (const dg_search_rows *rows; (rows = dg_search_next(search));) {
        dg_expr scores[BEAM];
        for (int64_t i = 0; i < rows->count; i++) {
            beam[i] = parents[rows->parents[i]];
            dg_use(graph, stacks);
            act(net, s, &beam[i], rows->tokens[i]);
            dg_use(graph, step);
            scores[i] = logits(net, s, &beam[i]);
        }
        memcpy(parents, beam, rows->count * sizeof *beam);
        if (dg_search_advance(search, dg_concat_batch(scores, rows->count)) != DG_OK) break;
        dg_pool_clear(step);
    }
    const dg_search_result *result = dg_search_result_of(search, 0);
    if (!result || result->count == 0) {
        *error = result && result->error ? *result->error : *dg_graph_error(graph);
        return false;
    }
    /* The model never sees a search's last action, so the winner is replayed. Nothing of that is computed. */
    *best = (parse){0};
    act(net, s, best, SHIFT);
    for (int32_t t = 0; t < result->hypotheses[0].length; t++)
        act(net, s, best, result->hypotheses[0].tokens[t]);
    dg_graph_clear(graph);
    return true;
}

int main(void) {
    dg_error error = {0};
    dg_context *context = dg_context_new(NULL, &error);
    dg_graph *graph = context ? dg_graph_new(context, &error) : NULL;
    dg_model *model = graph ? dg_model_new(context, "parser", 1, &error) : NULL;
    parser net = {.graph = graph};
    net.words = dg_model_add_table(model, "words", DG_SHAPE(WORDS + 1, WIDTH), DG_GLOROT);
    net.stack = dg_lstm_add(model, "stack", WIDTH, WIDTH);
    net.compose = dg_linear_add(model, "compose", PAIR, WIDTH, true);
    net.hidden = dg_linear_add(model, "hidden", PAIR, WIDTH, true);
    net.output = dg_linear_add(model, "output", WIDTH, ACTIONS, true);

    parse best = {0};
    if (model && train(&net, model, &error) &&
        dg_context_set_memory_limit(context, BUDGET, &error) == DG_OK && decode(&net, &unseen, &best, &error))
        for (int i = 0; i < unseen.length; i++) printf("word %d has head %d\n", i, best.heads[i]);
    else
        fprintf(stderr, "stack_parser: %s\n", error.message);

    dg_graph_free(graph);
    dg_model_free(model);
    dg_context_free(context);
    return memcmp(best.heads, unseen.heads, sizeof best.heads) != 0;
}
