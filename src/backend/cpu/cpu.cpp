#include "backend/cpu/cpu.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "backend/cpu/elementwise/expression.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/peak.hpp"
#include "base/dims.hpp"

namespace gradcut::backend::cpu {
namespace {

/// An op with a kernel.
struct Entry {
  std::string_view op;
  Factory* make;
  /// A bit for each operand that must be contiguous, the first operand's lowest.
  unsigned contiguous;
  /// If not, its first operand must be float32, and is widened to that from 16 bits.
  bool takes_any_dtype = false;

  bool takes(DType first) const { return takes_any_dtype || first == f32; }
};

constexpr auto entries = std::to_array<Entry>({
    {"matmul", make_matmul, 0},
    {"conv", make_conv, 0b1},
    {"conv_image", make_conv, 0b1},
    {"conv_weights", make_conv_weights, 0b11},
    {"max_pool", make_max_pool, 0b1},
    {"sum", make_reduction, 0b1},
    {"max", make_reduction, 0b1},
    {"min", make_reduction, 0b1},
    {"argmax", make_ranking, 0b1},
    {"argmin", make_ranking, 0b1},
    {"top_k", make_ranking, 0b1},
    {"cumsum", make_cumsum, 0b1},
    {"softmax", make_softmax, 0b1},
    {"log_softmax", make_softmax, 0b1},
    {"cross_entropy", make_softmax, 0b1},
    {"cross_entropy_gradient", make_softmax, 0b1},
    {"normalise", make_normalise, 0b1},
    {"normalise_gradient", make_normalise, 0b111},
    {"concat", make_assembly, 0, true},
    {"slice_update", make_assembly, 0, true},
    {"gather", make_gather, 0b10, true},
    {"take_along_axis", make_gather, 0b11, true},
    {"index_add", make_scatter, 0b110},
    {"scatter", make_scatter, 0b110},
    {"uniform", make_uniform, 0b1, true},
    {"adam", make_adam, 0b1111},
    {"moments", make_moments, 0b1},
    {"attention", make_attention, 0b111000},
    {"attention_gradient", make_attention, 0b1110000},
});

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
  return entry != nullptr && entry->takes(graph.type(node.inputs[0]).dtype) ? entry->make : nullptr;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Machine& machine) : machine_(machine) {}

  bool has_kernel(const ir::Graph& graph, const ir::Node& node) const override {
    return factory_for(graph, node) != nullptr;
  }

  bool wants_float32(const ir::Node& node) const override {
    const Entry* entry = entry_for(node);
    return entry != nullptr && !entry->takes_any_dtype;
  }

  bool needs_contiguous(const ir::Graph& graph, const ir::Node& node,
                        std::size_t operand) const override {
    const Entry* entry = entry_for(node);
    return entry != nullptr && entry->takes(graph.type(node.inputs[0]).dtype) && operand < 8 &&
           (entry->contiguous >> operand & 1) != 0;
  }

  std::unique_ptr<Kernel> prepare(const StepView& step) const override {
    Factory* const make = factory_for(step.graph(), step.node());
    return make == nullptr ? nullptr : make(step, machine_);
  }

  std::size_t cache_bytes() const override { return machine_.l2_bytes; }
  std::function<Peak()> peak_meter() const override {
    return [machine = machine_] { return measure_peak(machine); };
  }

 private:
  Machine machine_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Machine& machine) {
  return std::make_unique<CpuBackend>(machine);
}

}  // namespace gradcut::backend::cpu
