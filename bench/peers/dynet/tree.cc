// The Tree-LSTM.
#include "peer.h"

#include <algorithm>

namespace {

constexpr unsigned HIDDEN = 128;

struct State {
    Expression h, c;
};

// A node's height, and its position among the batch's nodes of that height.
struct Place {
    unsigned level, index;
};

struct Level {
    Ids words, labels;
    std::vector<Place> left, right;
};

std::vector<Level> group_by_height(const Batch &batch) {
    std::vector<Level> levels;
    for (const Example &tree : batch) {
        std::vector<Place> places;
        for (auto node = tree.begin(); node != tree.end(); node += 4) {
            unsigned height = node[0] >= 0 ? 0 : 1 + std::max(places[node[2]].level, places[node[3]].level);
            if (height == levels.size()) levels.emplace_back();
            Level &level = levels[height];
            places.push_back({height, unsigned(level.labels.size())});
            level.labels.push_back(node[1]);
            if (height == 0) {
                level.words.push_back(node[0]);
            } else {
                level.left.push_back(places[node[2]]);
                level.right.push_back(places[node[3]]);
            }
        }
    }
    return levels;
}

// One minibatch of the states at `places`: a pick from each level that has any, then a shuffle.
Expression gather(const std::vector<State> &levels, Expression State::*part,
                  const std::vector<Place> &places) {
    std::vector<Ids> picks(levels.size());
    for (Place place : places) picks[place.level].push_back(place.index);
    Expressions pieces;
    Ids next, order;
    unsigned total = 0;
    for (size_t level = 0; level < levels.size(); level++) {
        next.push_back(total);
        total += picks[level].size();
        if (!picks[level].empty()) pieces.push_back(pick_batch_elems(levels[level].*part, picks[level]));
    }
    if (pieces.size() == 1) return pieces[0];
    for (Place place : places) order.push_back(next[place.level]++);
    return pick_batch_elems(concatenate_to_batch(pieces), order);
}

class TreeLstm : public Model {
  public:
    TreeLstm(Weights &weights, const Corpus &corpus)
        : words(weights.table("words", corpus.words, HIDDEN)),
          parameters{weights.matrix("leaf/w", 3 * HIDDEN, HIDDEN),
                     weights.bias("leaf/b", 3 * HIDDEN),
                     weights.matrix("inner/w", 3 * HIDDEN, 2 * HIDDEN),
                     weights.bias("inner/b", 3 * HIDDEN),
                     weights.matrix("forget-left/w", HIDDEN, HIDDEN),
                     weights.matrix("forget-right/w", HIDDEN, HIDDEN),
                     weights.bias("forget/b", HIDDEN),
                     weights.matrix("output/w", corpus.classes, HIDDEN)} {}

    Expression loss(ComputationGraph &graph, const Batch &batch, const Style &style) override {
        for (int i = 0; i < PARAMETERS; i++) p[i] = parameter(graph, parameters[i]);
        Ids labels;
        Expressions states;
        for (const State &state :
             style.by_hand ? by_level(graph, batch, labels) : by_node(graph, batch, labels))
            states.push_back(state.h);
        if (style.joint || style.by_hand)
            return summed_loss(p[OUTPUT] * concatenate_to_batch(states), labels);
        for (size_t i = 0; i < states.size(); i++)
            states[i] = pickneglogsoftmax(p[OUTPUT] * states[i], labels[i]);
        return sum(states);
    }

  private:
    enum { LEAF_W, LEAF_B, INNER_W, INNER_B, FORGET_LEFT, FORGET_RIGHT, FORGET_B, OUTPUT, PARAMETERS };

    static State cell(const Expression &sums, Expressions terms) {
        terms.push_back(
            cmult(logistic(pick_range(sums, 0, HIDDEN)), tanh(pick_range(sums, 2 * HIDDEN, 3 * HIDDEN))));
        Expression c = terms.size() == 1 ? terms[0] : sum(terms);
        return {cmult(logistic(pick_range(sums, HIDDEN, 2 * HIDDEN)), tanh(c)), c};
    }

    State leaf(const Expression &x) const {
        return cell(dynet::affine_transform({p[LEAF_B], p[LEAF_W], x}), {});
    }

    State inner(const State &left, const State &right) const {
        auto kept = [&](int forget, const State &child) {
            return cmult(logistic(dynet::affine_transform({p[FORGET_B], p[forget], child.h})), child.c);
        };
        return cell(dynet::affine_transform({p[INNER_B], p[INNER_W], dynet::concatenate({left.h, right.h})}),
                    {kept(FORGET_LEFT, left), kept(FORGET_RIGHT, right)});
    }

    std::vector<State> by_node(ComputationGraph &graph, const Batch &batch, Ids &labels) {
        std::vector<State> states;
        for (const Example &tree : batch) {
            size_t base = states.size();
            for (auto node = tree.begin(); node != tree.end(); node += 4) {
                states.push_back(node[0] >= 0 ? leaf(lookup(graph, words, unsigned(node[0])))
                                              : inner(states[base + node[2]], states[base + node[3]]));
                labels.push_back(node[1]);
            }
        }
        return states;
    }

    std::vector<State> by_level(ComputationGraph &graph, const Batch &batch, Ids &labels) {
        std::vector<State> states;
        auto children = [&](const std::vector<Place> &places) {
            return State{gather(states, &State::h, places), gather(states, &State::c, places)};
        };
        for (const Level &level : group_by_height(batch)) {
            states.push_back(states.empty() ? leaf(lookup(graph, words, level.words))
                                            : inner(children(level.left), children(level.right)));
            labels.insert(labels.end(), level.labels.begin(), level.labels.end());
        }
        return states;
    }

    dynet::LookupParameter words;
    dynet::Parameter parameters[PARAMETERS];
    Expression p[PARAMETERS];
};

} // namespace

std::unique_ptr<Model> new_tree(Weights &weights, const Corpus &corpus) {
    return std::make_unique<TreeLstm>(weights, corpus);
}
