// Beam search with checkpoint and revert: the state is copied out after each step.
#include "lstm.h"

#include <algorithm>
#include <optional>

namespace {

constexpr unsigned WORDS = 10000, EMBEDDING = 256, HIDDEN = 512, POSITIONS = 50;

struct Candidate {
    float score;
    unsigned parent, word;
};

struct Hypotheses {
    std::vector<float> scores, h, c, context;
    Ids words;
};

// Best first. Nearly every score fails the one comparison with the worst that is kept.
std::vector<Candidate> select(const float *log_probabilities, const std::vector<float> &scores,
                              unsigned width) {
    auto better = [](const Candidate &a, const Candidate &b) { return a.score > b.score; };
    std::vector<Candidate> best(width, {-1e30F, 0, 0});
    for (unsigned parent = 0; parent < scores.size(); parent++) {
        const float *row = log_probabilities + parent * WORDS;
        float threshold = best.back().score - scores[parent];
        for (unsigned word = 0; word < WORDS; word++) {
            if (row[word] <= threshold) continue;
            Candidate candidate{scores[parent] + row[word], parent, word};
            best.insert(std::upper_bound(best.begin(), best.end(), candidate, better), candidate);
            best.pop_back();
            threshold = best.back().score - scores[parent];
        }
    }
    return best;
}

void append_row(std::vector<float> &to, const Expression &from, unsigned row) {
    const float *start = from.value().v + row * HIDDEN;
    to.insert(to.end(), start, start + HIDDEN);
}

class Beam : public Workload {
  public:
    Beam(Weights &weights, unsigned width)
        : width(width), words(weights.table("words", WORDS, EMBEDDING)),
          lstm(weights, "lstm", EMBEDDING + HIDDEN, HIDDEN),
          parameters{weights.matrix("memory", POSITIONS, HIDDEN),
                     weights.matrix("combine/w", HIDDEN, 2 * HIDDEN), weights.bias("combine/b", HIDDEN),
                     weights.matrix("output/w", WORDS, HIDDEN), weights.bias("output/b", WORDS)} {}

    float run(size_t first, size_t count, const Style &style) override {
        if (!graph) start_graph(style);
        std::vector<float> zeros(HIDDEN);
        Hypotheses beam{{0}, zeros, zeros, zeros, {unsigned(first % WORDS)}};
        for (size_t t = 0; t < count; t++) {
            graph->checkpoint();
            beam = step(beam);
            graph->revert();
        }
        return beam.scores[0];
    }

  private:
    enum { MEMORY, COMBINE_W, COMBINE_B, OUTPUT_W, OUTPUT_B, PARAMETERS };

    // DyNet copies the weights into each graph, so one graph serves every search.
    void start_graph(const Style &style) {
        lstm.new_graph(graph.emplace(), style, false);
        for (int i = 0; i < PARAMETERS; i++) p[i] = const_parameter(*graph, parameters[i]);
        transposed_memory = transpose(p[MEMORY]);
        input(*graph,
              0.0F); // a revert computes the last node before the checkpoint again: make it a cheap one
    }

    Hypotheses step(const Hypotheses &beam) {
        dynet::Dim rows({HIDDEN}, beam.words.size());
        Expression x =
            dynet::concatenate({const_lookup(*graph, words, beam.words), input(*graph, rows, &beam.context)});
        Lstm::State state =
            lstm.compact_step(x, {input(*graph, rows, &beam.h), input(*graph, rows, &beam.c)});
        Expression context = transposed_memory * softmax(p[MEMORY] * state.h);
        Expression combined = tanh(
            dynet::affine_transform({p[COMBINE_B], p[COMBINE_W], dynet::concatenate({state.h, context})}));
        Expression scores = log_softmax(dynet::affine_transform({p[OUTPUT_B], p[OUTPUT_W], combined}));
        Hypotheses next;
        for (Candidate candidate : select(graph->incremental_forward(scores).v, beam.scores, width)) {
            next.scores.push_back(candidate.score);
            next.words.push_back(candidate.word);
            append_row(next.h, state.h, candidate.parent);
            append_row(next.c, state.c, candidate.parent);
            append_row(next.context, context, candidate.parent);
        }
        return next;
    }

    unsigned width;
    dynet::LookupParameter words;
    Lstm lstm;
    dynet::Parameter parameters[PARAMETERS];
    std::optional<ComputationGraph> graph;
    Expression p[PARAMETERS], transposed_memory;
};

} // namespace

std::unique_ptr<Workload> new_beam(Weights &weights, unsigned width) {
    return std::make_unique<Beam>(weights, width);
}
