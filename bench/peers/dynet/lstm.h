// An LSTM in each of the styles.
#ifndef DYNGRAPH_BENCH_DYNET_LSTM_H
#define DYNGRAPH_BENCH_DYNET_LSTM_H

#include "peer.h"

#include <dynet/lstm.h>

// Sequences that lie end to end, regrouped by time step with the longest first, so that nothing is padded.
struct Packing {
    Packing(const Ids &lengths, bool reversed);

    std::vector<Ids> steps; // the tokens of each step
    Ids slots;              // where each token is among the steps laid end to end
    Ids finals;             // the same for each sequence's last step
};

class Lstm {
  public:
    struct State {
        Expression h, c;
    };

    Lstm(Weights &weights, const std::string &name, unsigned in, unsigned hidden);
    void new_graph(ComputationGraph &graph, const Style &style, bool update = true);
    // One step of the compact cell; a default State is the start.
    State compact_step(const Expression &x, State state) const;
    // The states of one sequence, in the order of its inputs.
    Expressions transduce(Expressions inputs, bool reversed);
    // The states per step of many sequences, whose tokens are the minibatch of `inputs`.
    Expressions transduce(const Expression &inputs, const Packing &packing);

  private:
    Expression project(const Expression &inputs) const;
    State step(const Expression &x, const State &state);
    State builder_step(const Expression &x, const State &state);
    State hoisted_step(const Expression &projected, const State &state) const;

    dynet::VanillaLSTMBuilder builder;
    unsigned hidden;
    std::vector<float> forget_ones;
    Style style;
    Expression w, u, b, forget_bias;
};

#endif
