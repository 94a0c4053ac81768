// The pipeline that runs once for each signature: specialise, simplify, split, fuse, plan, prepare.
#include <algorithm>

#include <ranges>
#include "backend/reference/reference.hpp"
#include "base/arithmetic.hpp"
#include "base/memory.hpp"
#include "passes/precision.hpp"
#include "passes/save_policy.hpp"
#include "passes/segments.hpp"
#include "passes/specialise.hpp"
#include "passes/split.hpp"
#include "plan/arena.hpp"
#include "plan/lower.hpp"
#include "plan/schedule.hpp"
#include "runtime/control.hpp"
#include "runtime/executable.hpp"
#include "runtime/host_kernel.hpp"

namespace gradcut::runtime {
namespace {

using ir::Graph;
using ir::Node;
using passes::Phase;
using passes::Saveable;

void collect_kernels(const Executable& executable, std::vector<backend::Kernel*>& kernels) {
  for (const Executable::Step& step : executable.steps) kernels.push_back(step.kernel.get());
  for (const Executable::Nested& block : executable.blocks)
    collect_kernels(*block.executable, kernels);
}

void upload_constants(Executable& executable) {
  const auto is_constant = [](const plan::Buffer& buffer) {
    return buffer.kind == plan::Buffer::Kind::constant;
  };
  std::vector<std::byte> all;
  for (plan::Buffer& buffer : executable.plan.buffers | std::views::filter(is_constant)) {
    buffer.offset = round_up(all.size(), alignment);
    all.resize(buffer.offset + buffer.bytes);
    std::copy_n(static_cast<const std::byte*>(buffer.data), buffer.bytes,
                all.data() + buffer.offset);
  }
  executable.constants = executable.queue->allocate(all.size());
  executable.queue->upload(executable.constants.get(), all.data(), all.size());
  for (plan::Buffer& buffer : executable.plan.buffers | std::views::filter(is_constant))
    buffer.data = executable.constants.get() + buffer.offset;
}

class Compiler {
 public:
  Compiler(bool splits, const Options& options, const backend::Backend& backend)
      : splits_(splits), options_(options), backend_(backend) {}

  Executable run(Program program, std::span<const Sizes> sizes) const {
    passes::specialise(Graph::of(program), sizes);
    program = options_.passes.joint.run(std::move(program), observer(Part::joint));
    const Graph& graph = Graph::of(program);
    std::vector<Phase> phases = passes::find_phases(graph);
    // A joint program that runs whole has nothing to gain from a choice of what to save.
    if (!splits_ && graph.part != Part::plain) std::ranges::fill(phases, Phase::forward);
    Saveable saveable = passes::choose_saved(graph, phases, options_.save_policy);
    if (options_.memory_budget) {
      saveable = within_budget(program, phases, saveable, *options_.memory_budget);
    }
    std::vector<Program> parts = cut(program, phases, saveable);
    program = Program();  // so that its memory serves the stages to come
    Executable executable = build(std::move(parts), true);
    std::vector<backend::Kernel*> kernels;
    collect_kernels(executable, kernels);
    backend_.link(kernels);
    return executable;
  }

 private:
  PassList::Observer observer(Part part) const {
    if (!options_.after_pass) return {};
    return [this, part](const std::string& pass, const Program& after) {
      options_.after_pass(part, pass, after);
    };
  }

  /// Each choice is planned in full, since only the real arena can be held to the budget.
  Saveable within_budget(const Program& program, const std::vector<Phase>& phases,
                         const Saveable& first, std::size_t budget) const {
    passes::SegmentLadder ladder(Graph::of(program), phases, first);
    std::size_t least = std::numeric_limits<std::size_t>::max();
    for (std::optional<Saveable> choice = first; choice; choice = ladder.next()) {
      const std::size_t bytes = build(cut(program, phases, *choice), false).plan.arena_bytes;
      if (bytes <= budget) return *choice;
      least = std::min(least, bytes);
    }
    fail(
        "the memory budget of {} bytes cannot be met for these shapes: the least that can is {} "
        "bytes",
        budget, least);
  }

  /// Leaves only ops that the back end, or a plain kernel, can run.
  void legalise(Program& program) const {
    Graph& graph = Graph::of(program);
    passes::widen_halves(graph, [&](const Node& node) { return backend_.wants_float32(node); });
    passes::decompose(graph, [&](const Node& node) {
      return !node.op->kernel && !backend_.has_kernel(graph, node);
    });
  }

  Program finished(Program program, Part part, bool is_observed) const {
    legalise(program);
    const PassList& list =
        part == Part::backward ? options_.passes.backward : options_.passes.forward;
    program = list.run(std::move(program), is_observed ? observer(part) : PassList::Observer());
    legalise(program);
    return program;
  }

  /// The two halves, or the one program that recomputes within itself.
  std::vector<Program> cut(const Program& program, const std::vector<Phase>& phases,
                           const Saveable& saveable) const {
    std::vector<Program> parts;
    if (splits_) {
      Split halves = passes::split(program, phases, saveable);
      parts.push_back(std::move(halves.forward));
      parts.push_back(std::move(halves.backward));
    } else {
      parts.push_back(passes::rematerialise(program, phases, saveable));
    }
    return parts;
  }

  Executable build(std::vector<Program> programs, bool is_observed) const {
    for (std::size_t i = 0; i < programs.size(); ++i) {
      programs[i] =
          finished(std::move(programs[i]), i == 0 ? Part::forward : Part::backward, is_observed);
    }
    const auto needs_contiguous = [&](const Graph& graph, const Node& node, std::size_t operand) {
      return node.op->kind == ir::OpKind::control ||
             backend_.needs_contiguous(graph, node, operand);
    };
    Executable executable;
    executable.plan =
        plan::lower(std::move(programs), {needs_contiguous, options_.checked.has_value()});
    executable.queue = backend_.queue();
    prepare(executable);
    if (executable.queue != nullptr) upload_constants(executable);
    return executable;
  }

  /// A block is planned like a program. It has been specialised with the op that holds it.
  void add_blocks(Executable& executable, const plan::Step& step) const {
    for (const auto& entry : step.node->attributes) {
      const Block* block = std::get_if<Block>(&entry.second);
      if (block == nullptr) continue;
      std::vector<Program> programs;
      programs.push_back(options_.passes.joint.run(**block));
      auto nested = std::make_unique<const Executable>(build(std::move(programs), false));
      if (nested->plan.random_key != ir::none)
        fail("{}: a block must take its random key as an input", ir::describe(*step.node));
      executable.workers = std::max(executable.workers, nested->workers);
      executable.scratch_bytes = std::max(executable.scratch_bytes, nested->scratch_bytes);
      executable.can_be_recorded &= nested->can_be_recorded && step.node->is("scan");
      executable.blocks.push_back({std::move(nested), &step});
    }
  }

  std::unique_ptr<backend::Kernel> kernel_for(Executable& executable,
                                              const plan::Step& step) const {
    if (step.node->op->kind == ir::OpKind::control) {
      const std::size_t first_block = executable.blocks.size();
      add_blocks(executable, step);
      return make_control(executable, step, first_block);
    }
    const backend::StepView view(executable.plan, step);
    std::unique_ptr<backend::Kernel> kernel = backend_.prepare(view);
    if (kernel != nullptr) return kernel;
    if (executable.queue == nullptr) return backend::reference::prepare(view);
    if (!options_.cuda.host_ops) {
      fail("{} has no kernel for {}: the option cuda.host_ops lets it run on the host",
           ir::describe(*step.node), to_string(options_.device));
    }
    executable.can_be_recorded = false;
    return make_host_kernel(view, executable.queue);
  }

  std::unique_ptr<backend::Kernel> prepare(Executable& executable, plan::Step& step) const {
    plan::Plan& plan = executable.plan;
    std::unique_ptr<backend::Kernel> kernel = kernel_for(executable, step);
    if (kernel->workspace_bytes > 0) {
      step.workspace = plan.add_buffer({plan::Buffer::Kind::arena, kernel->workspace_bytes});
    }
    step.nanoseconds = kernel->nanoseconds;
    step.tasks = std::ranges::max(kernel->tasks);
    return kernel;
  }

  void prepare(Executable& executable) const {
    plan::Plan& plan = executable.plan;
    std::vector<std::unique_ptr<backend::Kernel>> kernels;
    kernels.reserve(plan.steps.size());
    for (plan::Step& step : plan.steps) kernels.push_back(prepare(executable, step));
    // Steps that run side by side hold their buffers at the same time, which a budget cannot spare.
    const bool side_by_side = options_.side_by_side && !options_.memory_budget && !options_.checked;
    const auto threads = static_cast<std::size_t>(options_.threads);
    plan::schedule(plan, side_by_side ? threads : 1);
    plan::assign_offsets(plan);

    for (const std::uint32_t index : plan.order) {
      const backend::StepView view(plan, plan.steps[index]);
      executable.scratch_bytes =
          std::max(executable.scratch_bytes, round_up(kernels[index]->scratch_bytes, alignment));
      executable.steps.push_back({std::move(kernels[index]), &plan.steps[index],
                                  executable.operands.size(), view.operand_count()});
      for (std::size_t i = 0; i < view.operand_count(); ++i) {
        const plan::Slot& slot = view.operand(i);
        const auto bytes = static_cast<std::ptrdiff_t>(element_bytes(slot.dtype));
        executable.operands.push_back({slot.buffer, slot.layout.offset * bytes});
      }
    }
    for (std::size_t stage = 0; stage < plan.stage_count(); ++stage) {
      std::size_t tasks = 0;
      for (std::size_t i = plan.stage_starts[stage]; i < plan.stage_starts[stage + 1]; ++i) {
        tasks += std::ranges::max(executable.steps[i].kernel->tasks);
      }
      executable.workers = std::max(executable.workers, std::min(tasks, threads));
    }
  }

  bool splits_;
  const Options& options_;
  const backend::Backend& backend_;
};

}  // namespace

Executable compile(Program program, std::span<const Sizes> sizes, bool splits,
                   const Options& options, const backend::Backend& backend) {
  return Compiler(splits, options, backend).run(std::move(program), sizes);
}

}  // namespace gradcut::runtime
