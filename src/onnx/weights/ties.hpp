// Finds tied weights: several initialisers that an exporter has made from one weight.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gradcut/tensor.hpp"

namespace gradcut::onnx {

/// States that an initialiser is a view of the earlier initialiser `to`.
struct Tie {
  enum class View : std::uint8_t { same, transposed, reshaped };

  std::string to;
  View view = View::same;
};

/// A trained or frozen initialiser, with the facts that decide whether it is tied to another.
struct TieCandidate {
  std::string name;
  Tensor tensor;
  /// The parameters that the initialiser was made from, if the file says.
  std::string sources = {};
  /// Whether the initialiser is a parameter itself, as opposed to being folded from one.
  bool is_whole = false;
  /// Whether the file says which parameter the initialiser is.
  bool is_known = false;
  /// Whether the initialiser is an Identity of another one.
  bool is_copy = false;
  /// For a weight with a generated name: the layer's operand that reads it, and the call of the
  /// layer in which it does.
  std::string operand = {};
  std::string call = {};
};

class TieFinder {
 public:
  /// Takes the next initialiser, and tells which earlier one is the same weight.
  std::optional<Tie> add(const TieCandidate& candidate);

 private:
  std::optional<Tie> by_sources(const TieCandidate& candidate) const;
  std::optional<Tie> by_layer(const TieCandidate& candidate);
  std::optional<Tie> by_transposing(const TieCandidate& candidate) const;

  /// Earlier initialisers that a later one may be tied to: by sources, and by type and first row.
  std::multimap<std::string, TieCandidate> with_sources_;
  std::multimap<std::string, TieCandidate> matrices_;
  /// By operand: the weights of first calls, each with the calls that are known to use it.
  std::multimap<std::string, std::pair<TieCandidate, std::set<std::string>>> in_layers_;
};

}  // namespace gradcut::onnx
