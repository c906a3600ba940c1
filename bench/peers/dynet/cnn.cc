// The text CNN, as a product with the gathered windows. DyNet's conv2d is over a hundred times slower on it.
#include "peer.h"

namespace {

constexpr unsigned EMBEDDING = 128, FILTERS = 100, WIDTHS[] = {3, 4, 5};

class TextCnn : public Model {
  public:
    TextCnn(Weights &weights, const Corpus &corpus)
        : words(weights.table("words", corpus.words, EMBEDDING)),
          output_w(weights.matrix("output/w", corpus.classes, std::size(WIDTHS) * FILTERS)),
          output_b(weights.bias("output/b", corpus.classes)) {
        for (unsigned width : WIDTHS) {
            std::string name = "width-" + std::to_string(width);
            banks.push_back({width, weights.matrix(name + "/w", FILTERS, width * EMBEDDING),
                             weights.bias(name + "/b", FILTERS)});
        }
    }

    Expression loss(ComputationGraph &graph, const Batch &batch, const Style &) override {
        Expressions losses;
        for (const Example &example : batch) {
            Expression text = lookup(graph, words, Ids(example.begin() + 1, example.end()));
            text = dynet::concatenate_to_batch({zeros(graph, {EMBEDDING}), text});
            Expressions best;
            for (const Bank &bank : banks)
                best.push_back(max_dim(multiply(graph, bank, text), 1) + parameter(graph, bank.b));
            Expression scores = dynet::affine_transform(
                {parameter(graph, output_b), parameter(graph, output_w), rectify(concatenate(best))});
            losses.push_back(pickneglogsoftmax(scores, example[0]));
        }
        return sum(losses);
    }

  private:
    struct Bank {
        unsigned width;
        dynet::Parameter w, b;
    };

    // [filters, positions]; element 0 of `text` is the padding.
    static Expression multiply(ComputationGraph &graph, const Bank &bank, const Expression &text) {
        unsigned length = text.dim().bd - 1, positions = length + bank.width - 1;
        Ids places;
        for (unsigned t = 0; t < positions; t++)
            for (unsigned k = t; k < t + bank.width; k++)
                places.push_back(k + 1 >= bank.width && k < positions ? k + 2 - bank.width : 0);
        return parameter(graph, bank.w) *
               reshape(pick_batch_elems(text, places), {bank.width * EMBEDDING, positions});
    }

    dynet::LookupParameter words;
    dynet::Parameter output_w, output_b;
    std::vector<Bank> banks;
};

} // namespace

std::unique_ptr<Model> new_cnn(Weights &weights, const Corpus &corpus) {
    return std::make_unique<TextCnn>(weights, corpus);
}
