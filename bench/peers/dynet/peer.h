// The DyNet side of bench/compare: what its workloads share. bench/README.md has the protocol and the models.
#ifndef DYNGRAPH_BENCH_DYNET_PEER_H
#define DYNGRAPH_BENCH_DYNET_PEER_H

#include <dynet/dynet.h>
#include <dynet/expr.h>
#include <dynet/model.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

using dynet::ComputationGraph;
using dynet::Expression;
using Expressions = std::vector<Expression>;
using Ids = std::vector<unsigned>;
using Example = std::vector<int>;
using Batch = std::vector<Example>;

// One way of writing a model for DyNet. All compute the same function; the driver times them and keeps the
// best.
struct Style {
    bool autobatch = false; // DyNet's automatic batching
    bool by_hand = false;   // examples are batched by hand, per time step or tree level
    bool joint = false;     // the output layer and the loss run once per batch
    bool compact = false;   // the three nodes of CompactVanillaLSTMBuilder
    bool hoisted = false;   // input projections are one product; with `compact`, its cell nodes follow them
};

struct Corpus {
    unsigned words = 0, symbols = 0, classes = 0;
    std::vector<Batch> batches;
};

// Parameters under the protocol's names.
class Weights {
  public:
    dynet::Parameter matrix(const std::string &name, unsigned out, unsigned in);
    dynet::Parameter bias(const std::string &name, unsigned size);
    dynet::LookupParameter table(const std::string &name, unsigned rows, unsigned size);
    void adopt(const std::string &name, dynet::Parameter parameter);
    // Replaces every value from a safetensors file; throws if a tensor is missing or has another size.
    void load(const std::string &path);

    dynet::ParameterCollection collection;

  private:
    std::map<std::string, dynet::Parameter> dense;
    std::map<std::string, dynet::LookupParameter> tables;
};

class Model {
  public:
    virtual ~Model() = default;
    virtual Expression loss(ComputationGraph &graph, const Batch &batch, const Style &style) = 0;
};

class Workload {
  public:
    virtual ~Workload() = default;
    // Does one request's work and returns its value.
    virtual float run(size_t first, size_t count, const Style &style) = 0;
};

// The summed cross-entropy of a minibatch of logits.
inline Expression summed_loss(const Expression &logits, const Ids &targets) {
    return sum_batches(pickneglogsoftmax(logits, targets));
}

std::unique_ptr<Model> new_lm(Weights &weights, const Corpus &corpus);
std::unique_ptr<Model> new_tagger(Weights &weights, const Corpus &corpus);
std::unique_ptr<Model> new_tree(Weights &weights, const Corpus &corpus);
std::unique_ptr<Model> new_cnn(Weights &weights, const Corpus &corpus);
std::unique_ptr<Workload> new_beam(Weights &weights, unsigned width);
std::unique_ptr<Workload> new_chain(Weights &weights, bool evaluate);

#endif
