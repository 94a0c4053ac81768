// The scopes that say where new ops go, and how they are labelled.

#include "base/fail.hpp"
#include "ir/graph.hpp"

namespace gradcut {

using ir::Graph;

namespace {
thread_local Program* current = nullptr;
}  // namespace

ProgramScope::ProgramScope(Program& program)
    : program_(Graph::of(program).shared_from_this()), outer_(std::exchange(current, &program_)) {}
ProgramScope::ProgramScope(const Value& value)
    : program_(Graph::of(value).shared_from_this()), outer_(std::exchange(current, &program_)) {}
ProgramScope::~ProgramScope() { current = outer_; }

Program& current_program() {
  if (current == nullptr)
    fail("no program is being built: this needs a trace, a module's forward or a ProgramScope");
  return *current;
}

Graph* ir::current_graph() { return current == nullptr ? nullptr : &Graph::of(*current); }

std::any& detail::module_notes(Program& program) { return Graph::of(program).builder.module_notes; }

ModuleScope::ModuleScope(Program& program, const std::string& name,
                         const std::source_location* caller)
    : graph_(Graph::of(program).shared_from_this()),
      outer_(graph_->builder.module),
      outer_caller_(graph_->builder.caller) {
  ir::BuilderState& builder = graph_->builder;
  if (caller == nullptr) builder.caller.clear();
  if (caller != nullptr && builder.caller.empty()) builder.caller = ir::location_text(*caller);
  if (name.empty()) return;
  builder.module = outer_.empty() ? name : outer_ + "." + name;
  if (const int earlier = builder.module_calls[builder.module]++; earlier > 0)
    builder.module += "@" + std::to_string(earlier);
}

ModuleScope::~ModuleScope() {
  graph_->builder.module = std::move(outer_);
  graph_->builder.caller = std::move(outer_caller_);
}

RecomputeRegion::RecomputeRegion(Program& program)
    : graph_(Graph::of(program).shared_from_this()), outer_(graph_->builder.region) {
  if (outer_ == 0) graph_->builder.region = ++graph_->counters.regions;
}

RecomputeRegion::~RecomputeRegion() { graph_->builder.region = outer_; }

}  // namespace gradcut
