#include <algorithm>

#include "base/dims.hpp"
#include "base/fail.hpp"
#include "ir/print.hpp"

namespace gradcut::ir {
namespace {

class Verifier {
 public:
  Verifier(const Graph& graph, bool is_block)
      : graph_(graph), is_block_(is_block), defined_(graph.values.size()) {}

  void run() {
    for (const Source& source : graph_.sources) check_source(source);
    for (std::size_t index = 0; index < graph_.nodes.size(); ++index) {
      try {
        check_node(graph_.nodes[index]);
      } catch (const Error& error) {
        fail("{}\n{}", error.what(), context(index));
      }
    }
    check_results();
    check_updates();
  }

 private:
  std::string name(ValueId id) const { return printable(graph_.name(id)); }

  std::string context(std::size_t fault) const {
    constexpr std::size_t context = 2;
    std::vector<std::string> lines;
    const std::size_t end = std::min(fault + context + 1, graph_.nodes.size());
    for (std::size_t i = fault - std::min(fault, context); i < end; ++i) {
      lines.push_back((i == fault ? ">" : " ") + print_node(graph_, graph_.nodes[i], " "));
    }
    return join(lines, "\n");
  }

  void define(ValueId id) {
    if (defined_[id]) fail("{} is defined twice", name(id));
    defined_[id] = true;
  }

  bool is_shape_source(ValueId id) const {
    const std::uint32_t source = graph_.values[id].source;
    return source != none && graph_.sources[source].role == Source::Role::shape;
  }

  void require_elements(ValueId id, std::string_view user) const {
    if (!defined_[id]) fail("{} uses {}, which nothing defines before it", user, name(id));
    if (is_shape_source(id)) fail("{} reads {}, of which only the shape is kept", user, name(id));
  }

  bool has_gradients() const { return graph_.part == Part::joint || graph_.part == Part::backward; }

  [[noreturn]] void refuse_role(ValueId id, std::string_view role) const {
    fail("{} has the role {}, which a {} program cannot have", name(id), role,
         word_for(graph_.part, part_names));
  }

  void check_source(const Source& source) {
    define(source.value);
    if ((source.role == Source::Role::seed && !has_gradients()) ||
        (source.role == Source::Role::shape && graph_.part != Part::backward && !is_block_)) {
      refuse_role(source.value, word_for(source.role, source_roles));
    }
    const Type& type = graph_.type(source.value);
    if (source.is_state() && !is_static(type.shape)) {
      fail("the state {} must have a static shape, not {}", name(source.value), to_string(type));
    }
    if (source.role == Source::Role::seed && graph_.part == Part::joint) {
      const ValueId output = graph_.find(source.of);
      if (output == none || !maybe_equal(graph_.type(output), type)) {
        fail("the seed {} has no output {} of its type", name(source.value), printable(source.of));
      }
    }
  }

  void check_node(const Node& node) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (!defined_[input] || (is_shape_source(input) && node.reads(i))) {
        require_elements(input, describe(node));
      }
    }
    for (const auto& entry : node.attributes) {
      const Block* block = std::get_if<Block>(&entry.second);
      if (block != nullptr && *block != nullptr) Verifier(Graph::of(**block), true).run();
    }
    const std::vector<Type> types = graph_.infer(node);
    if (types.size() != node.outputs.size()) {
      fail("{}: it has {}, not {}", describe(node), counted(types.size(), "output"),
           node.outputs.size());
    }
    for (std::size_t i = 0; i < types.size(); ++i) {
      const ValueId output = node.outputs[i];
      define(output);
      if (!maybe_equal(types[i], graph_.type(output))) {
        fail("{}: {} is declared as {}, but the op gives {}", describe(node), name(output),
             to_string(graph_.type(output)), to_string(types[i]));
      }
    }
  }

  void check_results() const {
    std::vector<bool> returned(graph_.values.size());
    for (const Result& result : graph_.results) {
      if (result.role != Result::Role::shape || !defined_[result.value]) {
        require_elements(result.value, "an output");
      }
      if (returned[result.value]) fail("{} is listed twice as an output", name(result.value));
      returned[result.value] = true;
      const bool crosses = result.role == Result::Role::saved || result.role == Result::Role::shape;
      if ((crosses && graph_.part != Part::forward) ||
          (result.role == Result::Role::gradient && !has_gradients())) {
        refuse_role(result.value, word_for(result.role, result_roles));
      }
      if (result.role == Result::Role::gradient && graph_.part == Part::joint) {
        const ValueId of = graph_.find(result.of);
        if (of == none || graph_.values[of].source == none ||
            !maybe_equal(graph_.type(of), graph_.type(result.value))) {
          fail("the gradient {} has no input or parameter {} of its type", name(result.value),
               printable(result.of));
        }
      }
    }
  }

  void check_updates() const {
    std::vector<bool> updated(graph_.values.size());
    for (const auto [state, next] : graph_.updates) {
      const std::uint32_t source = graph_.values[state].source;
      if (source == none || !graph_.sources[source].is_state()) {
        fail("{} is updated, but it is not a parameter or buffer", name(state));
      }
      if (updated[state]) fail("{} is updated twice", name(state));
      updated[state] = true;
      require_elements(next, "an update");
      if (!maybe_equal(graph_.type(state), graph_.type(next))) {
        fail("cannot update {} {} with {} {}", name(state), to_string(graph_.type(state)),
             name(next), to_string(graph_.type(next)));
      }
    }
  }

  const Graph& graph_;
  bool is_block_;
  std::vector<bool> defined_;
};

}  // namespace
}  // namespace gradcut::ir

namespace gradcut {

void verify(const Program& program) { ir::Verifier(ir::Graph::of(program), false).run(); }

}  // namespace gradcut
