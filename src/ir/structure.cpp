#include "ir/structure.hpp"

#include <algorithm>
#include <tuple>

#include "ir/attributes.hpp"

namespace gradcut::ir {
namespace {

template <class Range, class Fields>
bool same_fields(const Range& a, const Range& b, const Fields& fields) {
  return std::ranges::equal(a, b, {}, fields, fields);
}

bool same_nests(const Nests& a, const Nests& b);

bool same_nest(const Tree<Leaf>& a, const Tree<Leaf>& b) {
  if (a.is_literal()) return b.is_literal() && a.literal() == b.literal();
  if (a.is_list()) return b.is_list() && std::ranges::equal(a.items(), b.items(), same_nest);
  if (a.is_map()) return b.is_map() && same_nests(a.entries(), b.entries());
  return a.is_leaf() ? b.is_leaf() : b.is_absent();
}

bool same_nests(const Nests& a, const Nests& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.first == y.first && same_nest(x.second, y.second);
  });
}

bool same_attribute(const Attributes::Entry& a, const Attributes::Entry& b) {
  const Block* first = std::get_if<Block>(&a.second);
  const Block* second = std::get_if<Block>(&b.second);
  if (first == nullptr || second == nullptr) return identical({a}, {b});
  return a.first == b.first && same_structure(Graph::of(**first), Graph::of(**second));
}

bool same_node(const Node& a, const Node& b) {
  const auto fields = [](const Node& node) {
    const Origin& origin = *node.origin;
    return std::tie(node.op, node.inputs, node.outputs, origin.module, origin.sweep, origin.region);
  };
  return fields(a) == fields(b) && std::ranges::equal(a.attributes, b.attributes, same_attribute);
}

}  // namespace

bool same_structure(const Graph& a, const Graph& b) {
  return a.part == b.part &&
         same_fields(a.values, b.values,
                     [](const ValueInfo& v) { return std::tie(v.name, v.type, v.keep); }) &&
         same_fields(a.sources, b.sources,
                     [](const Source& s) { return std::tie(s.value, s.role, s.frozen, s.of); }) &&
         same_fields(a.results, b.results,
                     [](const Result& r) { return std::tie(r.value, r.role, r.of); }) &&
         same_fields(a.updates, b.updates,
                     [](const Update& u) { return std::tie(u.state, u.next); }) &&
         same_fields(a.bounds, b.bounds,
                     [](const auto& e) { return std::tie(e.first, e.second.min, e.second.max); }) &&
         same_nests(a.input_nests, b.input_nests) && same_nests(a.output_nests, b.output_nests) &&
         std::ranges::equal(a.nodes, b.nodes, same_node);
}

}  // namespace gradcut::ir
