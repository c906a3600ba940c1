// The text CNN: with conv2d, or by hand as a product with the gathered windows.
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

    Expression loss(ComputationGraph &graph, const Batch &batch, const Style &style) override {
        Expressions losses;
        for (const Example &example : batch) {
            Expression text = lookup(graph, words, Ids(example.begin() + 1, example.end()));
            if (style.by_hand) text = dynet::concatenate_to_batch({zeros(graph, {EMBEDDING}), text});
            Expressions best;
            for (const Bank &bank : banks) {
                Expression matches =
                    style.by_hand ? multiply(graph, bank, text) : convolve(graph, bank, text);
                best.push_back(max_dim(matches, style.by_hand) + parameter(graph, bank.b));
            }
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

    // [positions, filters]
    static Expression convolve(ComputationGraph &graph, const Bank &bank, const Expression &text) {
        unsigned length = text.dim().bd;
        Expression margin = zeros(graph, {EMBEDDING, bank.width - 1});
        Expression padded = dynet::concatenate_cols({margin, reshape(text, {EMBEDDING, length}), margin});
        Expression filters =
            reshape(transpose(parameter(graph, bank.w)), {EMBEDDING, bank.width, 1, FILTERS});
        return reshape(conv2d(padded, filters, {1, 1}), {length + bank.width - 1, FILTERS});
    }

    dynet::LookupParameter words;
    dynet::Parameter output_w, output_b;
    std::vector<Bank> banks;
};

} // namespace

std::unique_ptr<Model> new_cnn(Weights &weights, const Corpus &corpus) {
    return std::make_unique<TextCnn>(weights, corpus);
}
