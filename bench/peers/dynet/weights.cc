// Named parameters, and reading them from our side's safetensors file.
#include "peer.h"

#include <dynet/param-init.h>
#include <jansson.h>

#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace {

class Safetensors {
  public:
    explicit Safetensors(const std::string &path) : path(path) {
        std::ostringstream contents;
        contents << std::ifstream(path, std::ios::binary).rdbuf();
        bytes = contents.str();
        uint64_t length = 0;
        if (bytes.size() >= sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
        if (length && length <= bytes.size() - sizeof length)
            header.reset(json_loadb(bytes.data() + sizeof length, length, 0, nullptr));
        if (!header) throw std::runtime_error(path + " is not a safetensors file");
        data = sizeof length + length;
    }

    std::vector<float> read(const std::string &name, size_t count) const {
        json_int_t begin = 0, end = 0;
        if (json_unpack(header.get(), "{s:{s:[II]}}", name.c_str(), "data_offsets", &begin, &end) ||
            begin < 0 || size_t(end - begin) != count * sizeof(float) || size_t(end) > bytes.size() - data)
            throw std::runtime_error(path + " has no " + name + " of " + std::to_string(count) + " floats");
        std::vector<float> values(count);
        std::memcpy(values.data(), bytes.data() + data + begin, count * sizeof(float));
        return values;
    }

  private:
    std::string path, bytes;
    std::unique_ptr<json_t, void (*)(json_t *)> header{nullptr, json_delete};
    size_t data = 0;
};

std::vector<float> column_major(const std::vector<float> &values, size_t rows) {
    size_t columns = values.size() / rows;
    std::vector<float> result(values.size());
    for (size_t i = 0; i < values.size(); i++) result[i % columns * rows + i / columns] = values[i];
    return result;
}

} // namespace

dynet::Parameter Weights::matrix(const std::string &name, unsigned out, unsigned in) {
    return dense[name] = collection.add_parameters({out, in});
}

dynet::Parameter Weights::bias(const std::string &name, unsigned size) {
    return dense[name] = collection.add_parameters({size}, dynet::ParameterInitConst(0));
}

dynet::LookupParameter Weights::table(const std::string &name, unsigned rows, unsigned size) {
    return tables[name] = collection.add_lookup_parameters(rows, {size});
}

void Weights::adopt(const std::string &name, dynet::Parameter parameter) {
    dense[name] = parameter;
}

void Weights::load(const std::string &path) {
    Safetensors file(path);
    for (auto &[name, parameter] : dense)
        parameter.set_value(column_major(file.read(name, parameter.dim().size()), parameter.dim().rows()));
    for (auto &[name, table] : tables) {
        dynet::Tensor &all = table.get_storage().all_values;
        dynet::TensorTools::set_elements(all, file.read(name, all.d.size()));
    }
}
