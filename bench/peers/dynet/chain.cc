// The cost of a node: a long chain of tiny operations.
#include "peer.h"

namespace {

constexpr unsigned SIZE = 8, LINKS = 500;

class Chain : public Workload {
  public:
    Chain(Weights &weights, bool evaluate) : offset(weights.bias("p", SIZE)), evaluate(evaluate) {
        offset.set_value(std::vector<float>(SIZE, 0.5F));
    }

    float run(size_t, size_t count, const Style &) override {
        float value = 0;
        for (size_t i = 0; i < count; i++) {
            graph.clear();
            Expression p = parameter(graph, offset), x = input(graph, {SIZE}, &start);
            for (unsigned link = 0; link < LINKS; link++) x = tanh(x + p);
            if (!evaluate) continue;
            Expression loss = sum_elems(x);
            value = as_scalar(graph.forward(loss));
            graph.backward(loss);
        }
        return value;
    }

  private:
    dynet::Parameter offset;
    bool evaluate;
    std::vector<float> start = std::vector<float>(SIZE);
    ComputationGraph graph;
};

} // namespace

std::unique_ptr<Workload> new_chain(Weights &weights, bool evaluate) {
    return std::make_unique<Chain>(weights, evaluate);
}
