// Dumps a program at the stages between its construction and its plan.
#include <algorithm>

#include "base/fail.hpp"
#include "formats/program_format.hpp"
#include "inspect/dot.hpp"
#include "inspect/json.hpp"
#include "inspect/lowering.hpp"
#include "inspect/selection.hpp"
#include "inspect/views.hpp"
#include "ir/print.hpp"

namespace gradcut::inspect {
namespace {

/// Puts the state's tensors back into a program, since a plan's programs do not keep them.
Program with_state(Program program, const Program& original) {
  ir::Graph& graph = ir::Graph::of(program);
  for (ir::Source& source : graph.sources) {
    if (source.is_state()) source.tensor = original.state(graph.name(source.value));
  }
  return program;
}

}  // namespace

std::string dump(const Program& program, Format format) {
  if (format == Format::dot) return to_dot({&program, 1}, select({&program, 1}, {}));
  return format == Format::json ? formats::json_text(program) : to_string(program);
}

PassChange pass_change(const Subject& subject, Part list, const std::string& pass) {
  const Passes& passes = subject.options.passes;
  const std::vector<std::string> names =
      (list == Part::joint ? passes.joint
                           : (list == Part::backward ? passes.backward : passes.forward))
          .names();
  if (std::ranges::count(names, pass) == 0) {
    fail("the list {} has no pass named {} among [{}]{}", ir::word_for(list, ir::part_names),
         printable(pass), join(names), suggestion(pass, names));
  }
  Program last;
  std::optional<PassChange> change;
  const Lowering lowering(subject, [&](Part part, const std::string& name, const Program& after) {
    if (part != list || change) return;
    if (name == pass)
      change = {with_state(std::move(last), subject.program), with_state(after, subject.program)};
    last = after;
  });
  if (!change)
    fail("the pass {} does not run on a {} program in this call", pass,
         ir::word_for(list, ir::part_names));
  return *change;
}

std::vector<Program> planned_programs(const Subject& subject) {
  std::vector<Program> programs = Lowering(subject).plan().programs;
  for (Program& program : programs) program = with_state(std::move(program), subject.program);
  return programs;
}

std::string dump_plan(const Subject& subject, Format format, const Filter& filter) {
  const Lowering lowering(subject);
  const plan::Plan& plan = lowering.plan();
  const std::vector<std::vector<bool>> marks = select(plan.programs, filter);
  if (format == Format::dot) return to_dot(plan.programs, marks);
  // A copy that the planner has added goes with the op that makes its value.
  const auto chosen = [&](const plan::Step& step) {
    const std::uint32_t node = step.graph->values[step.node->outputs[0]].node;
    if (node == ir::none) return filter.modules.empty() && filter.around.empty();
    return static_cast<bool>(marks[step.graph == &ir::Graph::of(plan.programs[0]) ? 0 : 1][node]);
  };
  return format == Format::json ? formats::show_json(plan_json(plan, chosen)) + '\n'
                                : to_string(plan, chosen);
}

}  // namespace gradcut::inspect
