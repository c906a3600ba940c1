// The BiLSTM tagger; with symbols in the corpus, it spells rare words out.
#include "lstm.h"

#include <optional>

namespace {

constexpr unsigned EMBEDDING = 128, HIDDEN = 50, MIDDLE = 32, SYMBOL = 20, SPELLING = 64;

struct Tokens {
    explicit Tokens(const Batch &batch) {
        for (const Example &sentence : batch) {
            lengths.push_back(0);
            for (auto at = sentence.begin(); at != sentence.end(); at += 3 + at[2]) {
                words.push_back(at[0]);
                tags.push_back(at[1]);
                spellings.emplace_back(at + 3, at + 3 + at[2]);
                lengths.back()++;
            }
        }
    }

    Ids words, tags, lengths;
    std::vector<Ids> spellings;
};

// The minibatch of states that `where` picks from a packing: one per token, or one per sequence.
Expression packed_states(Lstm &lstm, const Expression &inputs, const Packing &packing, Ids Packing::*where) {
    return pick_batch_elems(concatenate_to_batch(lstm.transduce(inputs, packing)), packing.*where);
}

struct BiLstm {
    BiLstm(Weights &weights, const std::string &prefix, unsigned in, unsigned hidden)
        : forward(weights, prefix + "forward", in, hidden),
          backward(weights, prefix + "backward", in, hidden) {}

    void new_graph(ComputationGraph &graph, const Style &style) {
        forward.new_graph(graph, style);
        backward.new_graph(graph, style);
    }

    Expression packed(const Expression &inputs, const Ids &lengths, Ids Packing::*where) {
        return dynet::concatenate({packed_states(forward, inputs, Packing(lengths, false), where),
                                   packed_states(backward, inputs, Packing(lengths, true), where)});
    }

    Lstm forward, backward;
};

class Tagger : public Model {
  public:
    Tagger(Weights &weights, const Corpus &corpus)
        : words(weights.table("words", corpus.words, EMBEDDING)), context(weights, "", EMBEDDING, HIDDEN),
          hidden_w(weights.matrix("hidden/w", MIDDLE, 2 * HIDDEN)),
          output_w(weights.matrix("output/w", corpus.classes, MIDDLE)) {
        if (!corpus.symbols) return;
        symbols = weights.table("symbols", corpus.symbols, SYMBOL);
        speller.emplace(weights, "spell-", SYMBOL, SPELLING);
    }

    Expression loss(ComputationGraph &graph, const Batch &batch, const Style &style) override {
        Tokens tokens(batch);
        context.new_graph(graph, style);
        if (speller) speller->new_graph(graph, style);
        Expression hidden = parameter(graph, hidden_w), output = parameter(graph, output_w);
        auto logits = [&](const Expression &states) { return output * tanh(hidden * states); };
        if (style.by_hand) {
            Expression states = context.packed(embed_all(graph, tokens), tokens.lengths, &Packing::slots);
            return summed_loss(logits(states), tokens.tags);
        }
        Expressions states = states_per_token(graph, tokens);
        if (style.joint) return summed_loss(logits(concatenate_to_batch(states)), tokens.tags);
        for (size_t t = 0; t < states.size(); t++)
            states[t] = pickneglogsoftmax(logits(states[t]), tokens.tags[t]);
        return sum(states);
    }

  private:
    Expression embed(ComputationGraph &graph, unsigned word, const Ids &spelling) {
        if (spelling.empty()) return lookup(graph, words, word);
        Expressions inputs;
        for (unsigned symbol : spelling) inputs.push_back(lookup(graph, symbols, symbol));
        return dynet::concatenate({speller->forward.transduce(inputs, false).back(),
                                   speller->backward.transduce(inputs, true).front()});
    }

    Expressions states_per_token(ComputationGraph &graph, const Tokens &tokens) {
        Expressions states;
        for (unsigned length : tokens.lengths) {
            Expressions inputs;
            for (size_t t = states.size(); inputs.size() < length; t++)
                inputs.push_back(embed(graph, tokens.words[t], tokens.spellings[t]));
            Expressions left = context.forward.transduce(inputs, false);
            Expressions right = context.backward.transduce(inputs, true);
            for (unsigned t = 0; t < length; t++) states.push_back(dynet::concatenate({left[t], right[t]}));
        }
        return states;
    }

    Expression embed_all(ComputationGraph &graph, const Tokens &tokens) {
        Ids known, spelled, lengths;
        for (size_t t = 0; t < tokens.words.size(); t++) {
            const Ids &spelling = tokens.spellings[t];
            if (spelling.empty()) known.push_back(tokens.words[t]);
            if (!spelling.empty()) lengths.push_back(spelling.size());
            spelled.insert(spelled.end(), spelling.begin(), spelling.end());
        }
        if (lengths.empty()) return lookup(graph, words, known);
        Expression rare = speller->packed(lookup(graph, symbols, spelled), lengths, &Packing::finals);
        if (known.empty()) return rare;
        Ids order;
        unsigned next_known = 0, next_rare = known.size();
        for (const Ids &spelling : tokens.spellings)
            order.push_back(spelling.empty() ? next_known++ : next_rare++);
        return pick_batch_elems(dynet::concatenate_to_batch({lookup(graph, words, known), rare}), order);
    }

    dynet::LookupParameter words, symbols;
    BiLstm context;
    std::optional<BiLstm> speller;
    dynet::Parameter hidden_w, output_w;
};

} // namespace

std::unique_ptr<Model> new_tagger(Weights &weights, const Corpus &corpus) {
    return std::make_unique<Tagger>(weights, corpus);
}
