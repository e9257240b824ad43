// Prints, as JSON, what each layer case takes and gives.
#include <iostream>

#include <nlohmann/json.hpp>

#include "tests/nn/layer_cases.h"

int main() try {
  using namespace lockstep;
  using namespace lockstep::testing;
  nlohmann::json all;
  const auto add = [&](const std::string& owner, const std::string& name, const ConstView& x) {
    all[owner][name] = {{"shape", std::vector(x.shape().begin(), x.shape().end())},
                        {"values", values_of(x)}};
  };
  for (const LayerCase& one : layer_cases()) {
    for (const auto& [name, array] : one.run(Device::cpu)) add(one.name, name, array);
  }
  const Tensor a = random_tensor({2, 1, 3, 5}, 1);
  const Tensor b = random_tensor({4, 5, 6}, 2);
  add("matmul", "a", a);
  add("matmul", "b", b);
  add("matmul", "y", matmul(a, b));
  std::cout << all << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
