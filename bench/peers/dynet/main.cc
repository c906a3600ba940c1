// Sets a workload up and answers the driver's requests.
#include "peer.h"

#include <dynet/init.h>
#include <dynet/training.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>

namespace {

using ModelMaker = std::unique_ptr<Model> (*)(Weights &, const Corpus &);

const std::map<std::string, ModelMaker> MODELS = {
    {"lm", new_lm},           {"lm16", new_lm},     {"tagger", new_tagger},
    {"tagger64", new_tagger}, {"char", new_tagger}, {"char64", new_tagger},
    {"tree", new_tree},       {"tree64", new_tree}, {"cnn", new_cnn}};

const std::map<std::string, bool Style::*> STYLE_FLAGS = {{"autobatch", &Style::autobatch},
                                                          {"by-hand", &Style::by_hand},
                                                          {"joint", &Style::joint},
                                                          {"compact", &Style::compact},
                                                          {"hoisted", &Style::hoisted}};

// Megabytes for values, gradients, parameters and scratch: enough that no pool has to grow.
std::string pool_sizes(const Corpus &corpus) {
    return !corpus.batches.empty() && corpus.batches[0].size() > 1 ? "256,256,96,64" : "64,64,128,16";
}

Style parse_style(const std::string &text) {
    Style style;
    std::istringstream flags(text);
    for (std::string flag; std::getline(flags, flag, '+');) {
        if (flag == "plain") continue;
        if (!STYLE_FLAGS.count(flag)) throw std::runtime_error("unknown style " + flag);
        style.*STYLE_FLAGS.at(flag) = true;
    }
    return style;
}

Corpus read_corpus(const std::string &path) {
    std::ifstream file(path);
    auto next = [&] {
        int value = 0;
        if (!(file >> value)) throw std::runtime_error("cannot read the id file " + path);
        return value;
    };
    Corpus corpus;
    corpus.words = next();
    corpus.symbols = next();
    corpus.classes = next();
    corpus.batches.resize(next());
    for (Batch &batch : corpus.batches) {
        batch.resize(next());
        for (Example &example : batch) {
            example.resize(next());
            for (int &value : example) value = next();
        }
    }
    return corpus;
}

class Training : public Workload {
  public:
    Training(Weights &weights, const Corpus &corpus, ModelMaker new_model)
        : batches(corpus.batches), model(new_model(weights, corpus)), trainer(weights.collection) {
        if (batches.empty()) throw std::runtime_error("a training workload needs --ids with a batch in it");
        trainer.clipping_enabled = false;
    }

    float run(size_t first, size_t count, const Style &style) override {
        float value = 0;
        for (size_t i = first; i < first + count; i++) {
            ComputationGraph graph(style.autobatch);
            Expression loss = model->loss(graph, batches[i % batches.size()], style);
            value = as_scalar(graph.forward(loss));
            graph.backward(loss);
            trainer.update();
        }
        return value;
    }

  private:
    const std::vector<Batch> &batches;
    std::unique_ptr<Model> model;
    dynet::AdamTrainer trainer;
};

std::unique_ptr<Workload> new_workload(const std::string &name, Weights &weights, const Corpus &corpus) {
    if (MODELS.count(name)) return std::make_unique<Training>(weights, corpus, MODELS.at(name));
    if (name == "beam5" || name == "beam20") return new_beam(weights, name == "beam5" ? 5 : 20);
    if (name == "chain" || name == "chain-build") return new_chain(weights, name == "chain");
    throw std::runtime_error("unknown workload " + name);
}

void serve(Workload &workload) {
    std::cout << "{}" << std::endl;
    size_t first = 0, count = 0;
    for (std::string text; std::cin >> first >> count >> text;) {
        Style style = parse_style(text);
        dynet::autobatch_flag = style.autobatch;
        auto start = std::chrono::steady_clock::now();
        float value = workload.run(first, count, style);
        std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        std::printf("{\"seconds\": %.9g, \"value\": %.9g}\n", taken.count(), value);
        std::fflush(stdout);
    }
}

void run(const std::string &name, const std::map<std::string, std::string> &options) {
    Corpus corpus = options.count("--ids") ? read_corpus(options.at("--ids")) : Corpus();
    dynet::DynetParams settings;
    settings.random_seed = 1;
    settings.mem_descriptor = pool_sizes(corpus);
    std::cerr.setstate(std::ios::failbit); // DyNet's greeting would bury the driver's notices
    dynet::initialize(settings);
    std::cerr.clear();
    Weights weights;
    std::unique_ptr<Workload> workload = new_workload(name, weights, corpus);
    if (options.count("--load")) weights.load(options.at("--load"));
    serve(*workload);
}

} // namespace

int main(int argc, char **argv) {
    try {
        if (argc % 2) throw std::runtime_error("usage: bench-dynet WORKLOAD [--ids FILE] [--load WEIGHTS]");
        std::map<std::string, std::string> options;
        for (int i = 2; i < argc; i += 2) options[argv[i]] = argv[i + 1];
        run(argv[1], options);
        return 0;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "bench-dynet: %s\n", error.what());
        return 1;
    }
}
