#include "backend/cuda/cuda.hpp"

#include <algorithm>

#include "backend/cuda/kernels.hpp"
#include "ir/blocks.hpp"
#include "passes/standard.hpp"

namespace gradcut::backend::cuda {
namespace {

struct Entry {
  std::string_view op;
  ScriptWriter* write;
  bool needs_contiguous = false;
};

constexpr Entry elementwise{"", write_elementwise};
constexpr auto entries =
    std::to_array<Entry>({{"matmul", write_matmul},
                          {"conv", write_conv, true},
                          {"conv_image", write_conv, true},
                          {"conv_weights", write_conv, true},
                          {"max_pool", write_max_pool, true},
                          {"sum", write_reduction},
                          {"prod", write_reduction},
                          {"max", write_reduction},
                          {"min", write_reduction},
                          {"argmax", write_ranking},
                          {"argmin", write_ranking},
                          {"top_k", write_top_k},
                          {"cumsum", write_cumsum},
                          {"product_of_others", write_product_of_others, true},
                          {"softmax", write_softmax, true},
                          {"log_softmax", write_softmax, true},
                          {"cross_entropy", write_cross_entropy, true},
                          {"cross_entropy_gradient", write_cross_entropy, true},
                          {"normalise", write_normalise, true},
                          {"normalise_gradient", write_normalise_gradient, true},
                          {"gather", write_gather},
                          {"take_along_axis", write_gather},
                          {"scatter", write_scatter},
                          {"index_add", write_scatter},
                          {"concat", write_concat},
                          {"slice_update", write_slice_update},
                          {"iota", write_counting},
                          {"dim", write_counting},
                          {"uniform", write_random},
                          {"next_key", write_random},
                          {"adam", write_adam},
                          {"fused", write_elementwise},
                          {"narrow", write_elementwise},
                          {"bit_cast", write_elementwise}});

/// A `fused` op that was not made by the pass may hold anything. It is then decomposed.
bool is_group(const ir::Graph& body) {
  const Shape& shape = body.type(body.results[0].value).shape;
  const auto is_source = [&](ir::ValueId id) { return body.values[id].source != ir::none; };
  const auto fits = [&](const ir::Node& node) {
    return body.type(node.outputs[0]).shape == shape &&
           (node.is("matmul") ? body.type(node.outputs[0]).dtype == f32 &&
                                    std::ranges::all_of(node.inputs, is_source)
                              : passes::is_fusible(body, node));
  };
  return std::ranges::all_of(body.nodes, fits) &&
         std::ranges::none_of(body.results, is_source, &ir::Result::value) &&
         std::ranges::count_if(body.nodes,
                               [](const ir::Node& node) { return node.is("matmul"); }) <= 1 &&
         body.sources.size() + body.results.size() < most_arrays;
}

const Entry* entry_for(const ir::Node& node) {
  if (node.op->kind == ir::OpKind::elementwise) return &elementwise;
  if (node.is("fused") && !is_group(ir::block_of(node.attributes, "body"))) return nullptr;
  const auto* found = std::ranges::find(entries, node.op->name, &Entry::op);
  return found == entries.end() ? nullptr : found;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(Device device, const CudaOptions& options)
      : options_(options),
        stream_(options.stream ? std::make_shared<Stream>(Gpu::of(device),
                                                          static_cast<CUstream>(*options.stream))
                               : Stream::of(device)) {
    nvrtc();  // so that its absence is an error now, and not of the first call
  }
  ~CudaBackend() override {
    if (options_.stream) stream_->give_back();
  }

  bool has_kernel(const ir::Graph& /*graph*/, const ir::Node& node) const override {
    return entry_for(node) != nullptr;
  }
  bool wants_float32(const ir::Node& /*node*/) const override { return false; }

  bool needs_contiguous(const ir::Graph& /*graph*/, const ir::Node& node,
                        std::size_t /*operand*/) const override {
    const Entry* entry = entry_for(node);
    return entry != nullptr && entry->needs_contiguous;
  }

  std::unique_ptr<Kernel> prepare(const StepView& step) const override {
    const Entry* entry = entry_for(step.node());
    if (entry == nullptr) return nullptr;
    auto script = std::make_unique<Script>(*stream_, ir::describe(step.node()));
    Job job{step.node(), {}, {}, false, options_.tf32, *script};
    for (std::size_t i = 0; i < step.operand_count(); ++i) {
      const plan::Slot& slot = step.operand(i);
      const bool is_input = i < step.input_count();
      (is_input ? job.in : job.out)
          .push_back({i,
                      slot.dtype,
                      {slot.layout.sizes, slot.layout.strides},
                      !is_input && step.is_bound(i)});
      job.is_in_place |= is_input && slot.buffer == step.output().buffer;
    }
    if (std::ranges::any_of(job.out, &Array::count)) entry->write(job);
    return script;
  }

  void link(std::span<Kernel* const> kernels) const override {
    std::vector<Script*> scripts;
    for (Kernel* kernel : kernels) {
      if (auto* script = dynamic_cast<Script*>(kernel)) scripts.push_back(script);
    }
    Script::link(scripts);
  }

  std::shared_ptr<Queue> queue() const override { return stream_; }

 private:
  CudaOptions options_;
  std::shared_ptr<Stream> stream_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(Device device, const CudaOptions& options) {
  return std::make_unique<CudaBackend>(device, options);
}

}  // namespace gradcut::backend::cuda
