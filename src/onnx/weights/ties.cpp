#include "onnx/weights/ties.hpp"

#include "base/storage.hpp"
#include "onnx/weights/provenance.hpp"
#include "onnx/weights/values.hpp"

namespace gradcut::onnx {
namespace {

/// A matrix of one number throughout says nothing about where it came from.
bool is_distinctive_matrix(const Tensor& tensor) {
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

std::optional<Tie> TieFinder::add(const TieCandidate& candidate) {
  std::optional<Tie> tie = by_sources(candidate);
  if (!tie) tie = by_layer(candidate);
  if (!tie) tie = by_transposing(candidate);
  // A later call of a layer is tied to the first call's weight, even if that is a transpose itself.
  if (!candidate.sources.empty() && (!tie || tie->view == Tie::View::transposed))
    with_sources_.emplace(candidate.sources, candidate);
  if (!tie && is_distinctive_matrix(candidate.tensor))
    matrices_.emplace(key_of(candidate.tensor), candidate);
  return tie;
}

std::optional<Tie> TieFinder::by_sources(const TieCandidate& candidate) const {
  // Pieces of a parameter that is all zeros are equal, but are not the same weight.
  if (candidate.sources.empty() || (is_piece(candidate.name) && is_uniform(candidate.tensor)))
    return std::nullopt;
  std::optional<Tie> found;
  const auto [begin, end] = with_sources_.equal_range(candidate.sources);
  for (auto entry = begin; entry != end; ++entry) {
    const TieCandidate& other = entry->second;
    const bool is_transpose = are_transposes(other.tensor, candidate.tensor);
    // A symmetric matrix that was folded from a parameter counts as that parameter's transpose.
    if (identical(other.tensor, candidate.tensor) &&
        !(is_transpose && other.is_whole != candidate.is_whole))
      return Tie{other.name, Tie::View::same};
    if (found) continue;
    if (is_transpose) {
      found = {other.name, Tie::View::transposed};
    } else if (other.tensor.count() == candidate.tensor.count() &&
               identical(other.tensor.reshape(candidate.tensor.sizes()), candidate.tensor)) {
      found = {other.name, Tie::View::reshaped};
    }
  }
  return found;
}

std::optional<Tie> TieFinder::by_layer(const TieCandidate& candidate) {
  if (candidate.operand.empty()) return std::nullopt;
  const auto [begin, end] = in_layers_.equal_range(candidate.operand);
  for (auto entry = begin; entry != end; ++entry) {
    auto& [other, calls] = entry->second;
    if (calls.contains(candidate.call) || !identical(other.tensor, candidate.tensor)) continue;
    calls.insert(candidate.call);
    return Tie{other.name, Tie::View::same};
  }
  in_layers_.emplace(candidate.operand, std::pair(candidate, std::set{candidate.call}));
  return std::nullopt;
}

std::optional<Tie> TieFinder::by_transposing(const TieCandidate& candidate) const {
  if (candidate.is_copy || !is_distinctive_matrix(candidate.tensor)) return std::nullopt;
  const auto [begin, end] = matrices_.equal_range(key_of(candidate.tensor.transpose()));
  for (auto entry = begin; entry != end; ++entry) {
    const TieCandidate& other = entry->second;
    // Two equal symmetric matrices may be separate weights that started equal.
    if (!(other.is_known && candidate.is_known) && are_transposes(other.tensor, candidate.tensor) &&
        (candidate.tensor.count() == 1 || !identical(other.tensor, candidate.tensor)))
      return Tie{other.name, Tie::View::transposed};
  }
  return std::nullopt;
}

}  // namespace gradcut::onnx
