// Finding the initialisers that an exporter has made of one weight.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gradcut/tensor.hpp"

namespace gradcut::onnx {

/// An initialiser is a view of an earlier one.
struct Tie {
  enum class View : std::uint8_t { same, transposed, reshaped };

  std::string to;
  View view = View::same;
};

/// An initialiser that is trained or frozen.
struct Twin {
  std::string name;
  Tensor tensor;
  /// The parameters that the file says it was made from, if it does.
  std::string sources = {};
  /// It is a parameter as it was, and not folded from one.
  bool is_whole = false;
  /// The file says which parameter it is.
  bool is_known = false;
  /// It is an Identity of another initialiser.
  bool is_copy = false;
  /// For a weight that the exporter named: the operand of a layer that reads it, and which call of
  /// that layer does.
  std::string operand = {};
  std::string call = {};
};

class TieFinder {
 public:
  /// Takes the next initialiser, and tells which earlier one is the same weight.
  std::optional<Tie> add(const Twin& twin);

 private:
  std::optional<Tie> by_sources(const Twin& twin) const;
  std::optional<Tie> by_layer(const Twin& twin);
  std::optional<Tie> by_transposing(const Twin& twin) const;

  /// Those that are tied to no other, by their sources, and by their types and first rows.
  std::multimap<std::string, Twin> with_sources_;
  std::multimap<std::string, Twin> matrices_;
  /// By operand: the weights of first calls, each with the calls that have been given it.
  std::multimap<std::string, std::pair<Twin, std::set<std::string>>> in_layers_;
};

}  // namespace gradcut::onnx
