// Explains what happens to a value. The value is followed through the passes by its name, down to
// the value whose memory it shares, and is then looked up in the two halves just after the split.
#include <algorithm>
#include <array>

#include "base/dims.hpp"
#include "base/fail.hpp"
#include "inspect/gradient_flow.hpp"
#include "inspect/lowering.hpp"
#include "inspect/views.hpp"
#include "ir/cost.hpp"
#include "ir/print.hpp"
#include "ir/rewrite.hpp"

namespace gradcut::inspect {
namespace {

using ir::Graph;
using ir::Node;
using ir::none;
using ir::ValueId;
using Fate = Explanation::Fate;

class ValueTracker {
 public:
  ValueTracker(Explanation& about, const Program& joint)
      : about_(about), name_(about.name), last_(joint) {
    step("", joint);
  }

  void step(const std::string& pass, const Program& after) {
    if (about_.fate == Fate::removed) return;
    const Graph& graph = Graph::of(after);
    ValueId id = find_defined(graph, about_.name);
    if (id != none) about_.type = to_string(graph.type(id));
    if (id == none) id = find_defined(graph, name_);
    if (id == none) id = successor(graph);
    if (id == none) {
      about_.fate = Fate::removed;
      about_.removed_by = pass == "dead_code" && !orphaned_by_.empty() ? orphaned_by_ : pass;
      return;
    }
    id = base_of(graph, id);
    name_ = graph.name(id);
    // A pass may leave a value dead for a later pass to remove. The earlier pass is the one
    // reported.
    const std::vector<bool> live = ir::ancestors(graph, ir::live_outputs(graph));
    if (orphaned_by_.empty() && graph.producer(id) != nullptr && !live[graph.values[id].node])
      orphaned_by_ = pass;
    if (is_static(graph.type(id).shape)) about_.bytes = byte_count(graph.type(id));
    about_.flops =
        graph.producer(id) == nullptr ? 0 : ir::estimated_flops(graph, *graph.producer(id));
    last_ = after;
  }

  const std::string& name() const { return name_; }

 private:
  /// The value that one of the tracked value's former readers now reads in its place.
  ValueId successor(const Graph& graph) const {
    const Graph& old = Graph::of(last_);
    const ValueId own = find_defined(old, name_);
    for (const Node& reader : old.nodes) {
      const auto operand = std::ranges::find(reader.inputs, own);
      const ValueId result =
          operand == reader.inputs.end() ? none : find_defined(graph, old.name(reader.outputs[0]));
      const Node* const now = result == none ? nullptr : graph.producer(result);
      if (now == nullptr || now->op != reader.op || now->inputs.size() != reader.inputs.size())
        continue;
      const auto place = static_cast<std::size_t>(operand - reader.inputs.begin());
      bool is_alike = maybe_equal(graph.type(now->inputs[place]), old.type(own));
      for (std::size_t i = 0; i < reader.inputs.size(); ++i)
        is_alike &= i == place || graph.name(now->inputs[i]) == old.name(reader.inputs[i]) ||
                    find_defined(graph, old.name(reader.inputs[i])) == none;
      // A merged view or cast reads an ancestor of the tracked value, which is not the same value.
      const bool looks_through = is_view(reader) || reader.is(op::cast);
      if (is_alike && !looks_through) return now->inputs[place];
    }
    return none;
  }

  Explanation& about_;
  std::string name_;
  std::string orphaned_by_;
  Program last_;
};

void find_fate(Explanation& about, const std::string& name, const Graph& forward,
               const Graph& backward) {
  const ValueId in_forward = find_defined(forward, name);
  // A policy that saves everything may save a view of the value.
  const auto is_it = [&](ValueId id) {
    const ValueId base = base_of(backward, id);
    const ValueId saved =
        backward.values[base].source == none ? none : find_defined(forward, backward.name(base));
    return backward.name(base) == name || (saved != none && base_of(forward, saved) == in_forward);
  };
  for (const ir::Source& source : backward.sources) {
    if (!is_it(source.value)) continue;
    const bool is_saved = std::ranges::any_of(forward.results, [&](const ir::Result& result) {
      return result.role == ir::Result::Role::saved &&
             forward.name(result.value) == backward.name(source.value);
    });
    if (source.role == ir::Source::Role::shape) {
      if (about.fate == Fate::not_needed) about.fate = Fate::shape_only;
    } else {
      about.fate = is_saved ? Fate::saved : Fate::held;
    }
  }
  if (const ValueId own = find_defined(backward, name);
      own != none && backward.producer(own) != nullptr)
    about.fate =
        backward.producer(own)->origin->sweep > 0 && !backward.producer(own)->origin->recomputed
            ? Fate::backward
            : Fate::recomputed;
  for (const Node& node : backward.nodes) {
    const std::span operands = std::span(node.inputs).subspan(is_view(node) ? 1 : 0);
    if (std::ranges::none_of(operands, is_it)) continue;
    const std::string& of = node.origin->gradient_of;
    about.readers.push_back(
        {node.op->name, backward.name(node.outputs[0]), node.origin->module,
         of.empty() ? (node.origin->recomputed ? "recomputing it" : "") : "the gradient of " + of});
  }
}

/// No op reads a shape once the shapes are static, so this splits the unspecialised program.
void find_shape_readers(Explanation& about, const Program& joint, SavePolicy policy) {
  const Split halves = split(joint, policy);
  if (std::ranges::count(halves.crossing.shapes, about.name) > 0)
    find_fate(about, about.name, Graph::of(halves.forward), Graph::of(halves.backward));
}

}  // namespace

Explanation why(const Subject& subject, const std::string& value) {
  if (!has_backward(subject))
    fail("only a plain program that is differentiated has a cut to explain");
  const Program joint = program_of_call(subject);
  // The joint program lacks the values that no output needs, and those that only eval computes.
  const bool is_used = find_defined(Graph::of(joint), value) != none;
  const Graph& graph = Graph::of(
      is_used || find_defined(Graph::of(subject.program), value) == none ? joint : subject.program);
  const ValueId id = graph.require(value);
  const Node* const producer = graph.producer(id);
  Explanation about;
  about.name = value;
  about.type = to_string(graph.type(id));
  about.made_by = producer != nullptr
                      ? ir::describe(*producer)
                      : fmt::format("the program's {}s",
                                    ir::word_for(graph.sources[graph.values[id].source].role,
                                                 ir::source_roles));
  if (const ValueId own = find_defined(Graph::of(subject.program), value); own != none)
    about.no_gradient = GradientFlow(Graph::of(subject.program)).obstacle(own);

  ValueTracker tracker(about, joint);
  std::array<Program, 2> halves;
  const Lowering lowering(subject, [&](Part part, const std::string& pass, const Program& after) {
    if (part == Part::joint) tracker.step(pass, after);
    if (part != Part::joint && pass.empty()) halves[part == Part::forward ? 0 : 1] = after;
  });
  about.arena_bytes = lowering.plan().arena_bytes;
  if (about.fate == Fate::removed) return about;
  if (tracker.name() != value) about.stands_as = tracker.name();
  find_fate(about, tracker.name(), Graph::of(halves[0]), Graph::of(halves[1]));
  if (about.fate == Fate::not_needed) find_shape_readers(about, joint, subject.options.save_policy);
  return about;
}

}  // namespace gradcut::inspect
