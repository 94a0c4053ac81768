#include "runtime/variants.hpp"

#include <unordered_map>

#include "base/fail.hpp"
#include "gradcut/autodiff.hpp"
#include "ir/interface.hpp"
#include "ir/modes.hpp"

namespace gradcut::runtime {
namespace {

using ir::Graph;
using ir::Source;

void run_hooks(Program& program, const std::vector<Hooks::Hook>& hooks, std::string_view name,
               bool may_change_outputs) {
  if (hooks.empty()) return;
  const ir::Interface promised(Graph::of(program));
  for (const Hooks::Hook& hook : hooks) {
    try {
      hook(program);
      verify(program);
      promised.require_same_sources(Graph::of(program));
      if (!may_change_outputs) promised.require_same(Graph::of(program));
    } catch (const Error& error) {
      fail("a hook of {} failed: {}", name, error.what());
    }
  }
}

Program derive(Program program, CallKind kind, const Hooks& hooks) {
  const auto mode = kind == CallKind::eval ? ir::Mode::eval : ir::Mode::training;
  if (kind == CallKind::forward) {
    if (program.part() == Part::plain) {
      run_hooks(program, hooks.before_autodiff, "before_autodiff", true);
      program = append_backward(std::move(program));
    } else if (program.part() != Part::joint) {
      fail("forward needs a plain program or a joint one: a half is called with run");
    }
    run_hooks(program, hooks.after_autodiff, "after_autodiff", false);
    return program;
  }
  ir::choose_mode(Graph::of(program), mode);
  if (kind == CallKind::eval && !hooks.after_eval.empty()) {
    run_hooks(program, hooks.after_eval, "after_eval", true);
    ir::choose_mode(Graph::of(program), mode);
  }
  return program;
}

}  // namespace

Variant::Variant(Program base, CallKind kind, const Hooks& hooks)
    : program(derive(std::move(base), kind, hooks)) {
  const Graph& graph = Graph::of(program);
  const bool splits = kind == CallKind::forward;
  SlotNames output_names{{}, graph.output_nests};
  SlotNames gradient_names{{}, graph.input_nests};
  std::unordered_map<std::string, std::size_t> slot_of;
  std::vector<bool> is_seeded(graph.values.size());
  for (const auto role : {Source::Role::input, Source::Role::parameter}) {
    for (const Source& source : graph.sources) {
      if (splits && source.role == Source::Role::seed) is_seeded[graph.require(source.of)] = true;
      if (source.role != role) continue;
      slot_of[graph.name(source.value)] = gradient_names.names.size();
      gradient_names.names.push_back(graph.name(source.value));
    }
  }
  for (const ir::Result& result : graph.results) {
    if (splits && result.role == ir::Result::Role::gradient) {
      gradient_slots.push_back(slot_of.at(result.of));
    } else {
      output_names.names.push_back(graph.name(result.value));
      takes_seed.push_back(is_seeded[result.value]);
    }
  }
  outputs = std::make_shared<const SlotNames>(std::move(output_names));
  gradients = std::make_shared<const SlotNames>(std::move(gradient_names));
}

}  // namespace gradcut::runtime
