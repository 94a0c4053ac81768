#include "inspect/lowering.hpp"

namespace gradcut::inspect {
namespace {

constexpr const char* opening = "(start)";

Options observed(Options options, const Lowering::Observer& observer) {
  if (!observer) return options;
  for (PassList* list : {&options.passes.joint, &options.passes.forward, &options.passes.backward})
    list->add({opening, [](Program program) { return program; }},
              list->names().empty() ? "" : list->names()[0]);
  options.after_pass = [observer](Part part, const std::string& pass, const Program& after) {
    observer(part, pass == opening ? "" : pass, after);
  };
  return options;
}

Program without_state(Program program) {
  for (ir::Source& source : ir::Graph::of(program).sources) source.tensor = {};
  return program;
}

}  // namespace

Lowering::Lowering(const Subject& subject, const Observer& observer)
    : plans_(observed(subject.options, observer)),
      executable_(compiler::compile(without_state(program_of_call(subject)), input_sizes(subject),
                                    has_backward(subject), plans_.options, plans_.target())) {}

std::vector<ArenaBuffer> arena_buffers(const plan::Plan& plan) {
  std::vector<ArenaBuffer> arena_entries;
  std::vector<bool> is_listed(plan.buffers.size());
  const auto list = [&](plan::BufferId id, const plan::Step& step, std::size_t output,
                        bool is_workspace) {
    if (id == ir::none || is_listed[id]) return;
    const plan::Buffer& buffer = plan.buffers[id];
    if (buffer.kind != plan::Buffer::Kind::arena || buffer.bytes == 0) return;
    is_listed[id] = true;
    const char* const early = buffer.last_stage >= plan.first_backward_stage ? "saved" : "forward";
    const char* const half = buffer.first_stage >= plan.first_backward_stage ? "backward" : early;
    arena_entries.push_back({step.graph->name(step.node->outputs[output]),
                             is_workspace ? "workspace" : half, step.node->origin->module, buffer});
  };
  for (std::size_t stage = 0; stage < plan.stage_count(); ++stage) {
    for (std::size_t at = plan.stage_starts[stage]; at < plan.stage_starts[stage + 1]; ++at) {
      const plan::Step& step = plan.steps[plan.order[at]];
      for (std::size_t i = 0; i < step.outputs.size(); ++i)
        list(plan.slots[step.outputs[i]].buffer, step, i, false);
      list(step.workspace, step, 0, true);
      list(plan.bands[stage].memory, step, 0, true);
    }
  }
  return arena_entries;
}

}  // namespace gradcut::inspect
