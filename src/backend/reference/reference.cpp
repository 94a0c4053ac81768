#include "backend/reference/reference.hpp"

#include <algorithm>
#include <memory>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "ir/cost.hpp"

namespace gradcut::backend::reference {
namespace {

class PlainKernel final : public Kernel {
 public:
  explicit PlainKernel(const StepView& step) : node_(step.node()), inputs_(step.input_count()) {
    views_.reserve(step.operand_count());
    for (std::size_t i = 0; i < step.operand_count(); ++i) {
      views_.push_back(view_of(step.operand(i), nullptr));
    }
    if (node_.op->workspace) workspace_bytes = node_.op->workspace(step.graph().signature(node_));
    scratch_bytes = views_.size() * sizeof(View);
    nanoseconds = (node_.op->custom ? 1 : 4) * ir::estimated_flops(step.graph(), node_);
    // An empty tensor's other dims can be huge, and a kernel would loop over them for nothing.
    const bool is_idle = !node_.op->can_fail &&
                         std::ranges::all_of(std::span(views_).subspan(inputs_),
                                             [](const View& y) { return y.sizes.count() == 0; });
    if (is_idle || node_.op->kind == ir::OpKind::view) tasks[0] = 0;
  }

  void run(const Launch& launch, std::size_t /*phase*/, std::size_t /*task*/) const override {
    const std::span views(reinterpret_cast<View*>(launch.scratch), views_.size());
    std::ranges::uninitialized_copy(views_, views);
    for (std::size_t i = 0; i < views.size(); ++i) views[i].data = launch.operands[i];
    KernelCall call{views.first(inputs_),
                    views.subspan(inputs_),
                    node_.attributes,
                    {launch.workspace, workspace_bytes}};
    node_.op->kernel(call);
    for (std::size_t i = inputs_; node_.op->custom && i < views.size(); ++i) {
      View planned = views_[i];
      planned.data = launch.operands[i];
      settle_output(views[i], planned, i - inputs_);
    }
  }

 private:
  const ir::Node& node_;
  std::size_t inputs_;
  std::vector<View> views_;
};

class ReferenceBackend final : public Backend {
 public:
  bool supports(const ir::OpRecord& op, std::span<const DType> /*dtypes*/) const override {
    return op.kernel || op.view;
  }
  bool needs_contiguous(const ir::Graph& /*graph*/, const ir::Node& /*node*/,
                        std::size_t /*operand*/) const override {
    return false;
  }
  std::unique_ptr<Kernel> prepare(const StepView& step) const override {
    return reference::prepare(step);
  }
};

}  // namespace

std::unique_ptr<Backend> make_backend() { return std::make_unique<ReferenceBackend>(); }

std::unique_ptr<Kernel> prepare(const StepView& step) {
  const ir::OpRecord& op = *step.node().op;
  if (!op.kernel && !op.view) fail("{} has no kernel", ir::describe(step.node()));
  return std::make_unique<PlainKernel>(step);
}

View view_of(const plan::Slot& slot, void* data) {
  const Layout& layout = slot.layout;
  const bool is_dense = is_row_major(layout.sizes, layout.strides);
  return {data, slot.dtype, layout.sizes,
          is_dense ? row_major_strides(layout.sizes) : layout.strides};
}

void settle_output(const View& given, const View& planned, std::size_t index) {
  if (given == planned) return;
  if (given.dtype != planned.dtype || given.sizes != planned.sizes ||
      given.strides.size() != given.sizes.size()) {
    fail("the kernel made output {} {}{}, but its type rule gives {}{}", index,
         to_string(given.dtype), to_string(given.sizes), to_string(planned.dtype),
         to_string(planned.sizes));
  }
  if (given.data == nullptr || byte_range(given).overlaps(byte_range(planned))) {
    fail("the kernel moved output {} to nothing, or within its own memory", index);
  }
  copy_elements(given, planned);
}

}  // namespace gradcut::backend::reference
