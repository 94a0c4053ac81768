#include "backend/cpu/cpu.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "backend/cpu/expression.hpp"
#include "backend/cpu/kernels.hpp"
#include "base/dims.hpp"

namespace gradcut::backend::cpu {
namespace {

/// An op with a kernel for when its first operand is float32.
struct Entry {
  std::string_view op;
  Factory* make;
  /// So many of its first operands must be contiguous.
  std::size_t contiguous_operands;
};

constexpr std::array<Entry, 9> entries{{
    {"matmul", make_matmul, 0},
    {"sum", make_reduction, 1},
    {"max", make_reduction, 1},
    {"min", make_reduction, 1},
    {"softmax", make_softmax, 1},
    {"log_softmax", make_softmax, 1},
    {"cross_entropy", make_softmax, 1},
    {"cross_entropy_gradient", make_softmax, 1},
    {"adam", make_adam, 4},
}};

const Entry* entry_for(const ir::Node& node) {
  const auto* found = std::ranges::find(entries, node.op->name, &Entry::op);
  return found == entries.end() ? nullptr : found;
}

Factory* factory_for(const ir::Graph& graph, const ir::Node& node) {
  const auto is_empty = [&](ir::ValueId id) { return byte_count(graph.type(id)) == 0; };
  if (std::ranges::any_of(node.inputs, is_empty)) return nullptr;
  if (Expression::can_run(graph, node)) {
    return Expression::fused_matmul(node) != nullptr ? make_matmul : make_elementwise;
  }
  const Entry* entry = entry_for(node);
  return entry != nullptr && graph.type(node.inputs[0]).dtype == f32 ? entry->make : nullptr;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Machine& machine) : machine_(machine) {}

  bool has_kernel(const ir::Graph& graph, const ir::Node& node) const override {
    return factory_for(graph, node) != nullptr;
  }

  bool wants_float32(const ir::Node& node) const override { return entry_for(node) != nullptr; }

  bool needs_contiguous(const ir::Node& node, std::size_t operand,
                        const plan::Slot& slot) const override {
    const Entry* entry = entry_for(node);
    return entry != nullptr && slot.dtype == f32 && operand < entry->contiguous_operands;
  }

  std::unique_ptr<Kernel> prepare(const StepView& step) const override {
    Factory* const make = factory_for(step.graph(), step.node());
    return make == nullptr ? nullptr : make(step, machine_);
  }

 private:
  Machine machine_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Machine& machine) {
  return std::make_unique<CpuBackend>(machine);
}

}  // namespace gradcut::backend::cpu
