#include "onnx/weights/values.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/dtypes.hpp"
#include "base/elements.hpp"
#include "base/storage.hpp"

namespace gradcut::onnx {
namespace {

/// The first distinct values in a tensor, up to three.
std::set<double> first_values(const Tensor& tensor) {
  std::set<double> values;
  for (std::int64_t i = 0; i < tensor.count() && values.size() < 3; ++i) {
    const auto element = load<double>(view_of(tensor), i);
    values.insert(std::isnan(element) ? HUGE_VAL : element);
  }
  return values;
}

/// Whether the first column is sin(row + phase), as in a position table (first frequency 1).
bool is_wave(const Tensor& tensor, std::int64_t columns, double phase) {
  const std::int64_t rows = std::min<std::int64_t>(tensor.count() / columns, 16);
  for (std::int64_t row = 0; row < rows; ++row) {
    const double wanted = std::sin(static_cast<double>(row) + phase);
    if (!(std::abs(load<double>(view_of(tensor), row * columns) - wanted) < 4e-3)) return false;
  }
  return rows >= 3;
}

/// Whether a vector looks like a position table's frequencies, which fall from 1, at first by a
/// constant factor.
bool is_frequencies(const Tensor& tensor) {
  if (tensor.count() < 4 || std::ranges::count(tensor.sizes(), tensor.count()) == 0) return false;
  const auto at = [&](std::int64_t i) { return load<double>(view_of(tensor), i); };
  return at(0) == 1 && at(1) > 0 && at(1) < 1 && std::abs(at(2) / std::pow(at(1), 2) - 1) < 1e-2 &&
         std::abs(at(3) / std::pow(at(1), 3) - 1) < 1e-2 && at(tensor.count() - 1) < 1e-2;
}

}  // namespace

bool is_trainable(DType dtype) { return is_float(dtype) && !is_byte_float(dtype); }

bool is_uniform(const Tensor& tensor) { return first_values(tensor).size() <= 1; }

bool has_few_values(const Tensor& tensor) { return first_values(tensor).size() <= 2; }

bool is_filled_with(const Tensor& tensor, double number) {
  return first_values(tensor) == std::set{number};
}

bool is_mask(const Tensor& tensor) {
  const std::set<double> values = first_values(tensor);
  if (tensor.count() < 2 || values.size() > 2) return false;
  return std::max(-*values.begin(), *values.rbegin()) >= 1e4 ||
         (values == std::set{0.0, 1.0} && tensor.count() > 3);
}

bool is_position_table(const Tensor& tensor) {
  if (tensor.rank() == 0 || tensor.count() == 0) return false;
  const std::int64_t columns = tensor.sizes()[tensor.rank() - 1];
  return is_wave(tensor, columns, 0) || is_wave(tensor, columns, std::acos(0.0)) ||
         is_frequencies(tensor);
}

}  // namespace gradcut::onnx
