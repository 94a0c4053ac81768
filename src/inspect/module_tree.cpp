#include "inspect/module_tree.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/names.hpp"
#include "inspect/views.hpp"
#include "plan/plan.hpp"

namespace gradcut::inspect {
namespace {

using ir::Graph;
using ir::none;

/// A picture with more boxes than this is hard to read, and slow to lay out.
constexpr std::size_t most_boxes = 40;
constexpr std::size_t most_ports = 4;

}  // namespace

ModuleTree::ModuleTree(const std::vector<Program>& halves) : items{{"model"}}, halves_(halves) {
  std::map<std::string, Id> modules{{"", 0}};
  for (std::size_t half = 0; half < halves.size(); ++half) {
    const Graph& graph = Graph::of(halves[half]);
    item_of[half].assign(graph.nodes.size(), none);
    for (Id index = 0; index < graph.nodes.size(); ++index) {
      const ir::Node& node = graph.nodes[index];
      if (is_view(node) || node.op->kind == ir::OpKind::given) continue;
      Id parent = 0;
      for (const std::string& path : enclosing_modules(node.origin->module)) {
        const std::size_t outer = items[parent].path.size();
        if (!modules.contains(path))
          modules[path] = add(
              {.title = path.substr(outer == 0 ? 0 : outer + 1), .parent = parent, .path = path});
        parent = modules[path];
      }
      item_of[half][index] = add({plan::op_text(node), parent, &node, half});
      for (Id id = item_of[half][index]; id != none; id = items[id].parent)
        items[id].cover(half, index, index);
    }
  }
  for (Id id = 0; id < items.size(); ++id) divide(id);
  views.try_emplace(0);
  for (Id id = 1; id < items.size(); ++id) {
    for (std::size_t half = 0; half < halves.size(); ++half) {
      if (items[id].first[half] != none) box(items[id].parent, half, {Member::Kind::item, id});
    }
  }
  for (std::size_t half = 0; half < halves.size(); ++half) connect(half);
  std::vector<Picture*> pictures;
  for (auto& entry : views) {
    entry.second[1].picture.points_up = true;  // so that each gradient lies beside its op
    for (View& view : entry.second) pictures.push_back(&view.picture);
  }
  lay_out(pictures);
}

ModuleTree::Id ModuleTree::add(Item item) {
  const auto id = static_cast<Id>(items.size());
  items[item.parent].children.push_back(id);
  items.push_back(std::move(item));
  return id;
}

/// Splits a crowded module into parts, each with a range of forward ops and the matching range of
/// backward ops.
void ModuleTree::divide(Id module) {
  std::array<std::vector<Id>, 2> order;
  for (const std::size_t half : {0, 1}) {
    std::ranges::copy_if(items[module].children, std::back_inserter(order[half]),
                         [&](Id id) { return items[id].first[half] != none; });
    std::ranges::sort(order[half], {}, [&](Id id) {
      return half == 0 ? items[id].first[0] : none - items[id].last[1];
    });
  }
  const std::size_t crowd = std::max(order[0].size(), order[1].size());
  if (crowd <= most_boxes) return;
  const std::size_t parts = std::min(2 * crowd / most_boxes + 1, most_boxes);
  const auto first_part = static_cast<Id>(items.size());
  items[module].children.clear();
  for (std::size_t part = 1; part <= parts; ++part)
    add({.title = fmt::format("part {} of {}", part, parts),
         .parent = module,
         .path = items[module].path});
  for (const std::vector<Id>& list : order) {
    for (std::size_t i = 0; i < list.size(); ++i) {
      Item& item = items[list[i]];
      if (item.parent != module) continue;
      item.parent = first_part + static_cast<Id>(i * parts / list.size());
      items[item.parent].children.push_back(list[i]);
      for (const std::size_t half : {0, 1})
        items[item.parent].cover(half, item.first[half], item.last[half]);
    }
  }
}

void ModuleTree::connect(std::size_t half) {
  const Graph& graph = Graph::of(halves_[half]);
  const auto maker = [&](ir::ValueId id) {
    return graph.values[id].node == none ? none : item_of[half][graph.values[id].node];
  };
  for (Id index = 0; index < graph.nodes.size(); ++index) {
    if (item_of[half][index] == none) continue;
    for (const ir::ValueId input : graph.nodes[index].inputs) {
      const ir::ValueId value = base_of(graph, input);
      const std::uint32_t source = graph.values[value].source;
      // Values that backward receives from forward are drawn across the cut. State is not drawn.
      const bool enters = source != none && !graph.sources[source].is_state() &&
                          (half == 0 || graph.sources[source].role == ir::Source::Role::seed);
      if (enters || maker(value) != none) link(half, maker(value), item_of[half][index], value);
    }
  }
  for (const ir::Result& result : graph.results) {
    const ir::ValueId value = base_of(graph, result.value);
    if (result.role == ir::Result::Role::output && maker(value) != none)
      link(half, maker(value), none, value);
  }
}

/// Adds an arrow in the module that holds both ends, and an arrow to or from a port in each module
/// on the way.
void ModuleTree::link(std::size_t half, Id from, Id to, ir::ValueId value) {
  const auto lineage = [&](Id id) {
    std::vector<Id> chain;
    for (; id != none && id != 0; id = items[id].parent) chain.push_back(id);
    return chain;
  };
  std::vector<Id> up = lineage(from);
  std::vector<Id> down = lineage(to);
  const auto arrow = [&](Id module, Member tail, Member head) {
    const std::size_t first = box(module, half, tail);
    const std::size_t second = box(module, half, head);
    std::vector<Picture::Arrow>& arrows = views[module][half].picture.arrows;
    if (std::ranges::none_of(arrows, [&](const Picture::Arrow& old) {
          return old.from == first && old.to == second;
        }))
      arrows.push_back({first, second});
  };
  using enum Member::Kind;
  if (!up.empty() && !down.empty()) {
    for (; up.back() == down.back(); up.pop_back()) down.pop_back();
    // A value that an earlier layer recomputes for a later one flows against the gradient, and its
    // arrow would make a cycle.
    if (half == 0 || items[up.back()].last[1] < items[down.back()].last[1])
      arrow(items[up.back()].parent, {item, up.back()}, {item, down.back()});
    up.pop_back();
    down.pop_back();
  }
  // In backward, ports for recomputed values and shared scalars would hide the gradient's path.
  const Graph& graph = Graph::of(halves_[half]);
  const ir::Node* const maker = graph.producer(value);
  if (half == 1 && maker != nullptr &&
      (maker->origin->recomputed || graph.type(value).shape.empty()))
    return;
  for (const Id id : up) arrow(items[id].parent, {item, id}, {out, value});
  for (const Id id : down) arrow(items[id].parent, {in, value}, {item, id});
}

std::size_t ModuleTree::box(Id module, std::size_t half, Member member) {
  View& view = views[module][half];
  const auto place = [&] {
    return static_cast<std::size_t>(std::ranges::find(view.members, member) - view.members.begin());
  };
  const bool is_port = member.kind != Member::Kind::item;
  if (is_port && place() == view.members.size() &&
      std::ranges::count(view.members, member.kind, &Member::kind) >= std::int64_t{most_ports})
    member.id = none;
  if (place() < view.members.size()) return place();
  // The page writes in a font whose letters are 7.2 pixels wide, and cuts what does not fit.
  const std::size_t letters =
      is_port ? 14 : std::clamp<std::size_t>(items[member.id].title.size(), 18, 28);
  view.picture.boxes.push_back({7.2 * static_cast<double>(letters) + 16, is_port ? 22.0 : 40.0});
  view.members.push_back(member);
  return view.members.size() - 1;
}

}  // namespace gradcut::inspect
