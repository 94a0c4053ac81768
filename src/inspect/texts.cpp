// Writes the results of inspection as text for a terminal.
#include <algorithm>

#include "base/names.hpp"
#include "gradcut/detail/weight_paths.hpp"
#include "gradcut/inspect.hpp"
#include "inspect/words.hpp"

namespace gradcut::inspect {
namespace {

using Row = std::vector<std::string>;
using Role = onnx::Initialiser::Role;

/// Formats a heading and rows in aligned columns. Returns an empty string if there are no rows.
std::string section(std::string_view heading, std::vector<Row> rows) {
  constexpr std::size_t widest = 80;
  std::vector<std::size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = escaped(row[i]);
      if (row[i].size() <= widest) widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text = rows.empty() ? "" : fmt::format("{}\n", heading);
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      text += fmt::format("  {:{}}", row[i], std::max<std::size_t>(widths[i], 1));
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::vector<Row> port_rows(const std::vector<Summary::Port>& ports) {
  std::vector<Row> rows;
  rows.reserve(ports.size());
  for (const Summary::Port& port : ports) rows.push_back({port.name, port.type});
  return rows;
}

/// The counts of the ops, the commonest first, four to a row.
std::vector<Row> op_rows(const Summary& summary) {
  std::vector<std::pair<std::string, std::size_t>> ops(summary.ops.begin(), summary.ops.end());
  std::ranges::stable_sort(ops, std::greater{}, [](const auto& entry) { return entry.second; });
  std::vector<Row> rows((ops.size() + 3) / 4);
  for (std::size_t i = 0; i < ops.size(); ++i)
    rows[i / 4].push_back(fmt::format("{:>4} {}", ops[i].second, ops[i].first));
  return rows;
}

std::vector<Row> module_rows(const Summary& summary) {
  std::vector<Row> rows{
      {"", "parameters", summary.modules.empty() || !summary.modules[0].flops ? "" : "forward"}};
  for (const auto& [path, parameters, flops] : summary.modules)
    rows.push_back({indented_module(path), fmt::format("{:>10}", parameters),
                    flops ? amount(*flops, "FLOP") : ""});
  return rows;
}

std::vector<Row> state_rows(std::vector<onnx::Initialiser> state) {
  std::ranges::stable_sort(state, {}, &onnx::Initialiser::role);
  std::vector<Row> rows;
  rows.reserve(state.size());
  for (const onnx::Initialiser& entry : state) {
    const std::string label = detail::weight_label(entry.name, entry.paths);
    std::string remarks = entry.reason;
    for (std::size_t i = label == entry.name ? 0 : 1; i < entry.paths.size(); ++i)
      remarks += (remarks.empty() ? "also " : "; also ") + entry.paths[i];
    rows.push_back(
        {std::string(word_for(entry.role, role_words)), label, to_string(entry.type), remarks});
  }
  return rows;
}

std::vector<Row> verdict_rows(const Summary& summary) {
  std::size_t tensors = 0;
  std::int64_t numbers = 0;
  for (const onnx::Initialiser& entry : summary.state) {
    tensors += entry.role == Role::trained ? 1 : 0;
    numbers += entry.role == Role::trained ? to_sizes(entry.type.shape).count() : 0;
  }
  const auto answer = [](const std::string& obstacle) {
    return obstacle.empty() ? "yes" : "no: " + obstacle;
  };
  std::vector<Row> rows{
      {"runs", answer(summary.cannot_run)},
      {"has gradients", summary.cannot_run.empty() ? answer(summary.cannot_differentiate) : "no"},
      {"trains", fmt::format("{} in {}", counted(numbers, "number"), counted(tensors, "tensor"))}};
  for (const std::string& note : summary.notes) rows.push_back({"note", note});
  if (!summary.assumed.empty()) {
    rows.push_back({"assumes", join(summary.assumed, ", ", [](const auto& dim) {
                                 return fmt::format("{}={}", dim.first, dim.second);
                               }) + "; --dim gives others"});
  }
  return rows;
}

std::string fate_text(const Explanation& about) {
  using enum Explanation::Fate;
  const double share = 100.0 * static_cast<double>(about.bytes) /
                       static_cast<double>(std::max<std::size_t>(about.arena_bytes, 1));
  switch (about.fate) {
    case saved:
      return fmt::format(
          "saved for backward: it holds {}, {:.1f}% of the arena. Its own op takes {}",
          bytes_text(about.bytes), share, amount(about.flops, "FLOP"));
    case held:
      return fmt::format("held for backward: it reads the caller's own {}, and no copy is made",
                         bytes_text(about.bytes));
    case recomputed:
      return fmt::format("recomputed in backward: its own op takes {}, and saving it would hold {}",
                         amount(about.flops, "FLOP"), bytes_text(about.bytes));
    case shape_only:
      return "kept for its shape only, which takes no bytes";
    case not_needed:
      return "not needed by backward";
    case removed:
      if (about.removed_by == "attention")
        return "never stored: attention runs in tiles, and its gradient recomputes them";
      return about.removed_by.empty()
                 ? "never computed: the call has no use for it"
                 : "never stored: the pass " + about.removed_by + " does away with it";
    case backward:
      break;
  }
  return fmt::format("computed in backward: it takes {} and {}", amount(about.flops, "FLOP"),
                     bytes_text(about.bytes));
}

}  // namespace

std::string to_string(const Summary& summary) {
  std::vector<Row> opsets;
  opsets.reserve(summary.opsets.size());
  for (const auto& [domain, version] : summary.opsets)
    opsets.push_back({domain, std::to_string(version)});
  std::vector<Row> memory;
  if (const auto& bytes = summary.memory) {
    memory = {{"weights", bytes_text(bytes->weights)},
              {"gradients", bytes_text(bytes->gradients), "at most"},
              {"optimiser", bytes_text(bytes->optimiser), "for Adam"},
              {"arena", bytes_text(bytes->arena), "--memory-budget trades it for time"},
              {"batch", bytes_text(bytes->batch)},
              {"total", bytes_text(bytes->total())}};
  }
  return section("Modules", module_rows(summary)) + section("State", state_rows(summary.state)) +
         section("Opsets", opsets) + section("Ops", op_rows(summary)) +
         section("Inputs", port_rows(summary.inputs)) +
         section("Outputs", port_rows(summary.outputs)) + section("Memory for training", memory) +
         section("Verdict", verdict_rows(summary));
}

std::string to_string(const Explanation& explanation) {
  std::vector<Row> rows{{"from", explanation.made_by}};
  if (!explanation.stands_as.empty()) rows.push_back({"lies in", explanation.stands_as});
  rows.push_back({"is", fate_text(explanation)});
  if (explanation.fate != Explanation::Fate::backward)
    rows.push_back(
        {"gradient", explanation.no_gradient.empty() ? "yes" : "none: " + explanation.no_gradient});
  std::vector<Row> readers;
  readers.reserve(explanation.readers.size());
  for (const Explanation::Reader& reader : explanation.readers)
    readers.push_back({reader.op, reader.result, reader.module, reader.purpose});
  return section(printable(explanation.name) + ": " + escaped(explanation.type), rows) +
         section("Needed by", readers);
}

std::string to_string(const std::vector<Finding>& findings) {
  std::string text;
  for (const Finding& finding : findings) {
    text += fmt::format("{:8}{:13}", word_for(finding.verdict, verdict_words), finding.check);
    // The verifier shows the ops near a fault, on lines of their own.
    for (std::size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
      end = finding.detail.find('\n', start);
      text +=
          (start == 0 ? "" : "    ") + escaped(finding.detail.substr(start, end - start)) + '\n';
    }
  }
  return text;
}

}  // namespace gradcut::inspect
