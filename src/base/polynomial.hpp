// The inside of a symbolic dim: a polynomial in canonical form.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "gradcut/type.hpp"

namespace gradcut::detail {

/// A factor that cannot be multiplied out.
struct Atom {
  /// A `quotient` is a division that is not exact. A `broadcast` is whichever of its operands is
  /// not 1.
  enum class Kind : std::uint8_t { symbol, quotient, min, max, broadcast };

  std::string text;
  std::string symbol;
  std::vector<Dim> operands;
  Kind kind = Kind::symbol;

  bool operator<(const Atom& other) const { return text < other.text; }
};

/// The coefficient of each product of atoms. The empty product is the constant term.
using Terms = std::map<std::vector<Atom>, std::int64_t>;

/// The terms of a dim, which must not be unknown.
Terms terms_of(const Dim& dim);
Dim from_terms(Terms terms);
/// Applies a quotient, min, max or broadcast to these operands, and simplifies the result.
Dim combine(Atom::Kind kind, const std::vector<Dim>& operands);

}  // namespace gradcut::detail
