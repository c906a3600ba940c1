#include "lstm.h"

#include <algorithm>
#include <numeric>

Packing::Packing(const Ids &lengths, bool reversed) : finals(lengths.size()) {
    Ids starts(lengths.size()), order(lengths.size());
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0U);
    std::iota(order.begin(), order.end(), 0U);
    std::sort(order.begin(), order.end(), [&](unsigned a, unsigned b) { return lengths[a] > lengths[b]; });
    slots.resize(starts.back() + lengths.back());
    steps.resize(lengths[order[0]]);
    unsigned slot = 0;
    for (unsigned t = 0; t < steps.size(); t++) {
        for (unsigned sequence : order) {
            if (lengths[sequence] <= t) break;
            unsigned token = starts[sequence] + (reversed ? lengths[sequence] - 1 - t : t);
            steps[t].push_back(token);
            finals[sequence] = slots[token] = slot++;
        }
    }
}

Lstm::Lstm(Weights &weights, const std::string &name, unsigned in, unsigned hidden)
    : builder(1, in, hidden, weights.collection), hidden(hidden), forget_ones(4 * hidden) {
    weights.adopt(name + "/w", builder.params[0][0]);
    weights.adopt(name + "/u", builder.params[0][1]);
    weights.adopt(name + "/b", builder.params[0][2]);
    std::fill_n(forget_ones.begin() + hidden, hidden, 1.0F);
}

void Lstm::new_graph(ComputationGraph &graph, const Style &new_style, bool update) {
    style = new_style;
    builder.new_graph(graph, update);
    w = builder.param_vars[0][0];
    u = builder.param_vars[0][1];
    b = builder.param_vars[0][2];
    if (style.hoisted) forget_bias = input(graph, {4 * hidden}, &forget_ones);
}

Expression Lstm::project(const Expression &inputs) const {
    return dynet::affine_transform({b + forget_bias, w, inputs});
}

Lstm::State Lstm::compact_step(const Expression &x, State state) const {
    if (!state.h.pg) state.h = state.c = zeros(*x.pg, dynet::Dim({hidden}, x.dim().bd));
    Expression gates = vanilla_lstm_gates(x, state.h, w, u, b);
    Expression c = vanilla_lstm_c(state.c, gates);
    return {vanilla_lstm_h(c, gates), c};
}

Lstm::State Lstm::builder_step(const Expression &x, const State &state) {
    builder.start_new_sequence(state.h.pg ? Expressions{state.c, state.h} : Expressions{});
    Expression h = builder.add_input(x);
    return {h, builder.c.back()[0]};
}

Lstm::State Lstm::hoisted_step(const Expression &projected, const State &state) const {
    Expression sums = state.h.pg ? dynet::affine_transform({projected, u, state.h}) : projected;
    Expression gates = logistic(pick_range(sums, 0, 3 * hidden));
    Expression candidate = tanh(pick_range(sums, 3 * hidden, 4 * hidden));
    if (style.compact) {
        gates = dynet::concatenate({gates, candidate});
        Expression previous = state.c.pg ? state.c : zeros(*sums.pg, dynet::Dim({hidden}, sums.dim().bd));
        Expression c = vanilla_lstm_c(previous, gates);
        return {vanilla_lstm_h(c, gates), c};
    }
    Expression c = cmult(pick_range(gates, 0, hidden), candidate);
    if (state.c.pg) c = c + cmult(pick_range(gates, hidden, 2 * hidden), state.c);
    return {cmult(pick_range(gates, 2 * hidden, 3 * hidden), tanh(c)), c};
}

Lstm::State Lstm::step(const Expression &x, const State &state) {
    if (style.hoisted) return hoisted_step(x, state);
    return style.compact ? compact_step(x, state) : builder_step(x, state);
}

Expressions Lstm::transduce(Expressions inputs, bool reversed) {
    if (style.hoisted) {
        Expression projected = project(concatenate_to_batch(inputs));
        for (unsigned t = 0; t < inputs.size(); t++) inputs[t] = pick_batch_elem(projected, t);
    }
    State state;
    for (size_t t = 0; t < inputs.size(); t++) {
        Expression &x = inputs[reversed ? inputs.size() - 1 - t : t];
        state = step(x, state);
        x = state.h;
    }
    return inputs;
}

Expressions Lstm::transduce(const Expression &inputs, const Packing &packing) {
    Expression source = style.hoisted ? project(inputs) : inputs;
    Expressions states;
    State state;
    for (const Ids &tokens : packing.steps) {
        if (state.h.pg && state.h.dim().bd > tokens.size()) {
            Ids live(tokens.size());
            std::iota(live.begin(), live.end(), 0U);
            state = {pick_batch_elems(state.h, live), pick_batch_elems(state.c, live)};
        }
        state = step(pick_batch_elems(source, tokens), state);
        states.push_back(state.h);
    }
    return states;
}
