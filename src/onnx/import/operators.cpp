// The table of operators.

#include <algorithm>

#include "onnx/import/call.hpp"

namespace gradcut::onnx {
namespace {

const Operators& table() {
  static const Operators sorted = [] {
    Operators all;
    for (const auto add :
         {add_elementwise, add_activations, add_creation, add_shapes, add_indexing, add_reductions,
          add_algebra, add_windows, add_normalisation, add_sampling, add_resize, add_attention,
          add_recurrence, add_quantisation, add_signals, add_control, add_sequences}) {
      add(all);
    }
    std::ranges::sort(all, {}, &Operator::name);
    return all;
  }();
  return sorted;
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  const auto found = std::ranges::lower_bound(table(), name, {}, &Operator::name);
  return found != table().end() && found->name == name ? &*found : nullptr;
}

std::vector<OperatorInfo> operators() {
  std::vector<OperatorInfo> infos;
  for (const Operator& op : table())
    infos.push_back(
        {std::string(op.name), (op.traits & Operator::discrete) == 0, std::string(op.limits)});
  return infos;
}

}  // namespace gradcut::onnx
