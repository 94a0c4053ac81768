// Reasoning about symbolic dims and shapes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "gradcut/type.hpp"

namespace gradcut {

/// What symbols stand for: in a call, numbers.
using Bindings = std::map<std::string, Dim>;

/// The symbol's name, if the dim is one symbol and nothing more.
std::optional<std::string> as_symbol(const Dim& dim);
void collect_symbols(const Dim& dim, std::set<std::string>& symbols);
/// Replaces the symbols that are bound and keeps the others.
Dim substitute(const Dim& dim, const Bindings& bindings);
/// The least and the most that a dim can be, if no symbol is less than `least_symbol`.
std::pair<double, double> limits_of(const Dim& dim, double least_symbol = 0);
Dim min_dim(const Dim& a, const Dim& b);
Dim max_dim(const Dim& a, const Dim& b);
/// What two dims that are not static broadcast to.
Dim broadcast_dim(const Dim& a, const Dim& b);
/// The inverse of `to_string`.
Dim parse_dim(std::string_view text);

Shape substitute(const Shape& shape, const Bindings& bindings);
bool is_static(const Shape& shape);
Dim element_count(const Shape& shape);
/// The bytes of a value whose shape is static.
std::size_t byte_count(const Type& type);

/// Equal in every call.
bool surely_equal(const Dim& a, const Dim& b);
bool surely_equal(const Shape& a, const Shape& b);
/// Equal in some call, for all that is known.
bool maybe_equal(const Dim& a, const Dim& b);
bool maybe_equal(const Shape& a, const Shape& b);
bool maybe_equal(const Type& a, const Type& b);

/// NumPy's rule. Nothing if the shapes can never broadcast. A symbol may turn out to be 1.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace gradcut
