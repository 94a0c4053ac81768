// The HTML report: the files of `page/`, with the data embedded as JSON. The page's scripts do all
// the drawing.
#include <cmath>

#include "base/dims.hpp"
#include "base/fail.hpp"
#include "inspect/json.hpp"
#include "inspect/lowering.hpp"
#include "inspect/module_tree.hpp"
#include "inspect/page.hpp"
#include "inspect/selection.hpp"
#include "inspect/views.hpp"
#include "ir/cost.hpp"
#include "ir/print.hpp"

namespace gradcut::inspect {
namespace {

using formats::Json;
using ir::Graph;
using ir::none;

Json index_or_null(std::uint32_t id) { return id == none ? Json() : Json(id); }

/// The values of one half, by id. A view names only the value whose memory it shares.
Json values_json(const std::vector<Program>& halves, std::size_t half, const ModuleTree& tree) {
  const Graph& graph = Graph::of(halves[half]);
  const Graph& forward = Graph::of(halves[0]);
  Json values = Json::object();
  for (ir::ValueId id = 0; id < graph.values.size(); ++id) {
    if (!graph.is_defined(id)) continue;
    const ir::ValueInfo& info = graph.values[id];
    Json& value = values[std::to_string(id)] = {{"name", info.name},
                                                {"type", to_string(info.type)},
                                                {"bytes", byte_count(info.type)},
                                                {"base", base_of(graph, id)}};
    if (info.node != none) {
      value["maker"] = index_or_null(tree.item_of[half][info.node]);
      if (graph.nodes[info.node].op->kind == ir::OpKind::given) value["role"] = "constant";
      continue;
    }
    const ir::Source& source = graph.sources[info.source];
    value["role"] = ir::word_for(source.role, ir::source_roles);
    if (const ir::ValueId saved = find_defined(forward, info.name);
        half == 1 && saved != none && !source.is_state())
      value["from"] = base_of(forward, saved);
  }
  for (const ir::Result& result : graph.results) {
    if (!result.of.empty())
      values[std::to_string(base_of(graph, result.value))]["gradient_of"] = result.of;
  }
  return values;
}

Json items_json(const std::vector<Program>& halves, const ModuleTree& tree,
                const Profile& profile) {
  // A recomputed value has the same name in both halves, and its forward step comes first.
  std::array<std::map<std::string, double>, 2> seconds;
  for (const StepProfile& step : profile.steps) {
    const ir::ValueId id = find_defined(Graph::of(halves[0]), step.value);
    const bool is_first = id != none && !seconds[0].contains(step.value);
    seconds[is_first ? 0 : 1][step.value] += step.seconds;
  }
  Json items = Json::array();
  for (const ModuleTree::Item& item : tree.items) {
    Json& json = items.emplace_back(
        Json{{"title", item.title}, {"parent", index_or_null(item.parent)}, {"path", item.path}});
    if (item.node == nullptr) continue;
    const Graph& graph = Graph::of(halves[item.half]);
    const ir::Origin& origin = *item.node->origin;
    json.update({{"half", item.half},
                 {"path", origin.module},
                 {"inputs", item.node->inputs},
                 {"outputs", item.node->outputs},
                 {"names", names_made_by(graph, *item.node)},
                 {"where", origin.location},
                 {"gradient_of", origin.gradient_of},
                 {"recomputed", origin.recomputed},
                 {"flops", ir::estimated_flops(graph, *item.node)},
                 {"seconds", seconds[item.half][graph.name(item.node->outputs[0])]}});
  }
  return items;
}

Json view_json(const ModuleTree::View& view) {
  constexpr std::array kinds{"item", "in", "out"};
  Json json{{"width", std::lround(view.picture.width)},
            {"height", std::lround(view.picture.height)},
            {"boxes", Json::array()},
            {"arrows", Json::array()}};
  for (std::size_t i = 0; i < view.members.size(); ++i) {
    const auto [width, height, x, y] = view.picture.boxes[i];
    json["boxes"].push_back({kinds.at(static_cast<std::size_t>(view.members[i].kind)),
                             index_or_null(view.members[i].id), std::lround(x), std::lround(y),
                             std::lround(width), std::lround(height)});
  }
  for (const Picture::Arrow& arrow : view.picture.arrows) {
    Json& numbers = json["arrows"].emplace_back(Json::array({arrow.from, arrow.to}));
    for (const double coordinate : arrow.points) numbers.push_back(std::lround(coordinate));
  }
  return json;
}

/// With no `<` in it, no name can end the element that holds it.
std::string embedded(const Json& json) {
  std::string text;
  for (const char c : formats::show_json(json)) text += c == '<' ? "\\u003c" : std::string(1, c);
  return text;
}

}  // namespace

std::string report(const Subject& subject, const std::string& title, double seconds) {
  const Lowering lowering(subject);
  const std::vector<Program>& halves = lowering.plan().programs;
  const ModuleTree tree(halves);
  const Profile timed = profile(subject, seconds);
  Json facts{{"title", title},
             {"device", to_string(subject.options.device)},
             {"items", items_json(halves, tree, timed)},
             {"plan", plan_json(lowering.plan(), [](const plan::Step& /*step*/) { return false; })},
             {"profile", Json::parse(to_json(timed))},
             {"inputs", Json::array()},
             {"parameters", 0}};
  for (const plan::Port& port : lowering.plan().sources) {
    const Graph& graph = Graph::of(subject.program);
    const ir::Source& source = graph.sources[graph.values[graph.require(port.name)].source];
    if (!source.is_state())
      facts["inputs"].push_back(
          fmt::format("{}: {}{}", port.name, to_string(port.dtype), to_string(port.sizes)));
    if (source.role == ir::Source::Role::parameter)
      facts["parameters"] = facts["parameters"].get<std::int64_t>() + port.sizes.count();
  }
  for (std::size_t half = 0; half < halves.size(); ++half)
    facts["values"].push_back(values_json(halves, half, tree));
  for (const auto& [module, views] : tree.views)
    facts["views"][std::to_string(module)] =
        Json::array({view_json(views[0]), view_json(views[1])});
  for (const BudgetPoint& point : budget_curve(subject, seconds))
    facts["budgets"].push_back({{"bytes", point.arena_bytes}, {"seconds", point.seconds}});
  return fmt::format(
      "{}<style>\n{}</style>\n<script type=\"application/json\" "
      "id=\"facts\">{}</script>\n<script>\n{}</script>\n</html>\n",
      page::html, page::style, embedded(facts), page::script);
}

}  // namespace gradcut::inspect
