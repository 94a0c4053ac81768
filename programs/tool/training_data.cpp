#include "tool/training_data.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

namespace tool {
namespace {

namespace gc = gradcut;
using Names = std::vector<std::string>;

bool is_table(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& c : extension) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return extension == ".csv" || extension == ".tsv" || extension == ".txt";
}

/// Empty if there is none.
std::string usual_target(const Names& names) {
  for (const char* usual : {"labels", "label", "target", "targets", "y"}) {
    if (std::ranges::count(names, usual) > 0) return usual;
  }
  return "";
}

gc::Tensor side_by_side(const gc::Table& table, const Names& columns, const std::string& path) {
  const std::int64_t rows = table.columns.begin()->second.count();
  const gc::Tensor matrix = gc::zeros({rows, std::ssize(columns)}, gc::f64);
  for (std::int64_t i = 0; const std::string& name : columns) {
    if (const auto text = table.classes.find(name); text != table.classes.end()) {
      throw gc::Error(fmt::format(
          "the column {} of {} holds text, such as {}: name the columns of numbers with --features",
          name, path, text->second.at(0)));
    }
    matrix.slice(1, i, i + 1).copy_from(table.columns.at(name).reshape({rows, 1}));
    ++i;
  }
  return matrix;
}

/// Fills in what the user has left out.
void choose_columns(TableLayout& layout, const Names& columns, bool needs_target,
                    const TableLayout& known, const std::string& path) {
  const std::set<std::string> all(columns.begin(), columns.end());
  const auto is_there = [&](const std::string& name) { return all.contains(name); };
  if (needs_target && layout.target.empty()) {
    const std::string usual = usual_target(columns);
    const bool is_known = !known.target.empty() && std::ranges::all_of(known.target, is_there);
    layout.target = is_known ? known.target : Names{usual.empty() ? columns.back() : usual};
  }
  const auto is_feature = [&](const std::string& name) {
    return is_there(name) && std::ranges::count(layout.target, name) == 0;
  };
  if (layout.features.empty() && std::ranges::any_of(known.features, is_there)) {
    const auto lacking = std::ranges::find_if_not(known.features, is_feature);
    if (lacking != known.features.end())
      throw gc::Error(fmt::format(
          "the model was trained on the columns {}, but {} has no {} {}: name the columns with "
          "--features and --target",
          listed(known.features), path, is_there(*lacking) ? "target besides" : "column",
          *lacking));
    layout.features = known.features;
  }
  if (layout.features.empty())
    std::ranges::copy_if(columns, std::back_inserter(layout.features), is_feature);
  for (const Names* names : {&layout.target, &layout.features}) {
    if (const auto name = std::ranges::find_if_not(*names, is_there); name != names->end())
      throw gc::Error(fmt::format("{} has no column {}; it has {}", path, *name, listed(columns)));
  }
  if (layout.features.empty()) throw gc::Error(path + " has no column besides the target");
}

MappedData read_table(const DataRequest& request, const Names& inputs, bool needs_target,
                      const TableLayout& known) {
  const std::string& path = request.files[0];
  if (request.files.size() > 1 || inputs.size() != 1)
    throw gc::Error(
        fmt::format("{} must be the only data file, for a model with one input; it has {}", path,
                    listed(inputs)));
  MappedData data{{}, {}, {request.features, request.target}};
  TableLayout& layout = data.layout;
  gc::CsvOptions options = request.csv;
  if (!layout.features.empty() && (!needs_target || !layout.target.empty())) {
    options.columns = layout.features;
    options.columns.insert(options.columns.end(), layout.target.begin(), layout.target.end());
  }
  gc::Table table = gc::load_csv(path, options);
  choose_columns(layout, table.names, needs_target, known, path);
  data.tensors[inputs[0]] = side_by_side(table, layout.features, path);
  data.sources[inputs[0]] = "the columns " + listed(layout.features);
  if (!needs_target) return data;

  const std::string& first = layout.target[0];
  if (layout.target.size() == 1 && table.classes.contains(first)) {
    if (!known.classes.empty() && known.classes != table.classes.at(first)) {
      options.classes[first] = known.classes;
      table = gc::load_csv(path, options);
    }
    layout.classes = table.classes.at(first);
    for (const std::string& text : layout.classes) {
      if (text.find('\n') != std::string::npos)
        throw gc::Error(fmt::format("the column {} of {} has a label with a line break in it: {}",
                                    first, path, text.substr(0, text.find('\n'))));
    }
  }
  data.tensors[target_name] = layout.target.size() == 1 ? table.columns.at(first)
                                                        : side_by_side(table, layout.target, path);
  data.sources[target_name] =
      (layout.target.size() == 1 ? "the column " : "the columns ") + listed(layout.target);
  return data;
}

gc::Batch read_tensors(const Names& files) {
  gc::Batch all;
  for (const std::string& file : files) {
    const std::size_t sign = std::filesystem::exists(file) ? std::string::npos : file.find('=');
    const std::string path = sign == std::string::npos ? file : file.substr(sign + 1);
    const gc::Batch own = gc::map_tensors(path);
    if (sign != std::string::npos && own.size() != 1)
      throw gc::Error(
          fmt::format("{} holds {} tensors, so it cannot be given one name", path, own.size()));
    for (const auto& [name, tensor] : own) {
      const std::string chosen = sign != std::string::npos ? file.substr(0, sign)
                                 : name.empty() ? std::filesystem::path(path).stem().string()
                                                : name;
      if (!all.emplace(chosen, tensor).second)
        throw gc::Error("the data has two tensors named " + chosen);
    }
  }
  return all;
}

}  // namespace

MappedData read_data(const DataRequest& request, const Names& inputs, bool needs_target,
                     const TableLayout& known) {
  if (std::ranges::any_of(request.files, is_table))
    return read_table(request, inputs, needs_target, known);
  if (!request.features.empty() || request.target.size() > 1)
    throw gc::Error("--features, and a --target of several columns, are for a CSV file");
  const gc::Batch given = read_tensors(request.files);
  Names names;
  for (const auto& entry : given) names.push_back(entry.first);
  Names spare = names;
  Names unmatched;
  MappedData data;
  const auto take = [&](const std::string& use, const std::string& name) {
    data.tensors[use] = given.at(name);
    data.sources[use] = name;
    std::erase(spare, name);
  };
  for (const std::string& input : inputs) {
    if (given.contains(input)) {
      take(input, input);
    } else {
      unmatched.push_back(input);
    }
  }
  if (needs_target) {
    std::string target = request.target.empty() ? usual_target(spare) : request.target[0];
    if (target.empty() && unmatched.empty() && spare.size() == 1) target = spare[0];
    if (!given.contains(target)) {
      throw gc::Error(fmt::format("the data has no {}: name the target with --target, among {}",
                                  target.empty() ? "labels" : target, listed(names)));
    }
    take(target_name, target);
    data.layout.target = {target};
  }
  if (unmatched.size() == 1 && spare.size() == 1) {
    take(unmatched[0], std::string(spare[0]));
  } else if (!unmatched.empty()) {
    throw gc::Error(fmt::format("the data has nothing named {}, which the model takes; it has {}",
                                listed(unmatched), listed(names)));
  }
  return data;
}

std::string listed(const Names& names) {
  constexpr std::size_t shown = 4;
  std::string text;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names.size() > 2 * shown + 1 && i == shown) {
      text += fmt::format(", {} more", names.size() - 2 * shown);
      i = names.size() - shown;
    }
    text += (i == 0 ? "" : ", ") + names[i];
  }
  return text;
}

}  // namespace tool
