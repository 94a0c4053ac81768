#include "onnx/weights/ties.hpp"

#include "base/storage.hpp"
#include "onnx/weights/provenance.hpp"
#include "onnx/weights/values.hpp"

namespace gradcut::onnx {
namespace {

/// A matrix of one number throughout says nothing about where it came from.
bool is_telling_matrix(const Tensor& tensor) {
  return tensor.rank() == 2 && (tensor.count() == 1 || !is_uniform(tensor));
}

/// A matrix's type and first row, as a key that few other matrices share.
std::string key_of(const Tensor& matrix) {
  return type_text(matrix) + to_bytes(matrix.slice(0, 0, 1));
}

bool are_transposes(const Tensor& a, const Tensor& b) {
  return a.rank() == 2 && b.rank() == 2 && identical(a, b.transpose());
}

}  // namespace

std::optional<Tie> TieFinder::add(const Twin& twin) {
  std::optional<Tie> tie = by_sources(twin);
  if (!tie) tie = by_layer(twin);
  if (!tie) tie = by_transposing(twin);
  // A later call of a layer is tied to the first call's weight, even if that is a transpose itself.
  if (!twin.sources.empty() && (!tie || tie->view == Tie::View::transposed))
    with_sources_.emplace(twin.sources, twin);
  if (!tie && is_telling_matrix(twin.tensor)) matrices_.emplace(key_of(twin.tensor), twin);
  return tie;
}

std::optional<Tie> TieFinder::by_sources(const Twin& twin) const {
  // Pieces of a parameter that is all zeros are equal, but are not the same weight.
  if (twin.sources.empty() || (is_piece(twin.name) && is_uniform(twin.tensor))) return std::nullopt;
  std::optional<Tie> found;
  const auto [begin, end] = with_sources_.equal_range(twin.sources);
  for (auto entry = begin; entry != end; ++entry) {
    const Twin& other = entry->second;
    const bool is_transpose = are_transposes(other.tensor, twin.tensor);
    // A symmetric matrix that was folded from a parameter counts as that parameter's transpose.
    if (identical(other.tensor, twin.tensor) && !(is_transpose && other.is_whole != twin.is_whole))
      return Tie{other.name, Tie::View::same};
    if (found) continue;
    if (is_transpose) {
      found = {other.name, Tie::View::transposed};
    } else if (other.tensor.count() == twin.tensor.count() &&
               identical(other.tensor.reshape(twin.tensor.sizes()), twin.tensor)) {
      found = {other.name, Tie::View::reshaped};
    }
  }
  return found;
}

std::optional<Tie> TieFinder::by_layer(const Twin& twin) {
  if (twin.operand.empty()) return std::nullopt;
  const auto [begin, end] = in_layers_.equal_range(twin.operand);
  for (auto entry = begin; entry != end; ++entry) {
    auto& [other, calls] = entry->second;
    if (calls.contains(twin.call) || !identical(other.tensor, twin.tensor)) continue;
    calls.insert(twin.call);
    return Tie{other.name, Tie::View::same};
  }
  in_layers_.emplace(twin.operand, std::pair(twin, std::set{twin.call}));
  return std::nullopt;
}

std::optional<Tie> TieFinder::by_transposing(const Twin& twin) const {
  if (twin.is_copy || !is_telling_matrix(twin.tensor)) return std::nullopt;
  const auto [begin, end] = matrices_.equal_range(key_of(twin.tensor.transpose()));
  for (auto entry = begin; entry != end; ++entry) {
    const Twin& other = entry->second;
    // Two equal symmetric matrices may be separate weights that started equal.
    if (!(other.is_known && twin.is_known) && are_transposes(other.tensor, twin.tensor) &&
        (twin.tensor.count() == 1 || !identical(other.tensor, twin.tensor)))
      return Tie{other.name, Tie::View::transposed};
  }
  return std::nullopt;
}

}  // namespace gradcut::onnx
