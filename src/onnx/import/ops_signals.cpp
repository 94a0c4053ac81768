// Fourier transforms, as products with a matrix, and their windows and filter banks.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/import/call.hpp"

namespace gradcut::onnx {
namespace {

constexpr double two_pi = 2 * std::numbers::pi;

struct Transform {
  Dim length;
  /// The number of frequency bins in the result, which may be fewer than `length`.
  Dim bins;
  bool is_inverse = false;
};

/// Transforms the second last dim of [..., samples, 1 or 2]. Missing samples count as zeros.
Value fourier(const Value& x, const Transform& transform) {
  if (x.dim(-1) != 1 && x.dim(-1) != 2)
    fail("the last dim of {} must be 1, or 2 for complex numbers", gradcut::to_string(x.type()));
  const Value steps =
      unsqueeze(arange_like(x, -2), {1}) * arange(transform.bins) % transform.length;
  const Value angles =
      cast(steps, f64) * (transform.is_inverse ? two_pi : -two_pi) / transform.length;
  const Value norm = transform.is_inverse ? cast(transform.length, f64) : cast(1, f64);
  const Value c = cast(cos(angles) / norm, x.dtype());
  const Value s = cast(sin(angles) / norm, x.dtype());
  const Value real = x[{ellipsis, 0}];
  if (x.dim(-1) == 1) return stack({matmul(real, c), matmul(real, s)}, -1);
  const Value imaginary = x[{ellipsis, 1}];
  return stack({matmul(real, c) - matmul(imaginary, s), matmul(real, s) + matmul(imaginary, c)},
               -1);
}

Values dft(Call& call) {
  const std::int64_t axis =
      axis_in(call.opset < 20 ? call.integer("axis", 1) : (call.has(2) ? call.known_int(2) : -2),
              call[0].rank());
  const bool is_inverse = call.flag("inverse");
  const bool is_one_sided = call.flag("onesided");
  const Value x = move_axis(call[0], axis, -2);
  const Dim length =
      call.has(1) ? call.dim(1) : (is_inverse && is_one_sided ? 2 * (x.dim(-2) - 1) : x.dim(-2));
  if (!is_one_sided || !is_inverse)
    return {move_axis(fourier(sliced(x, -2, 0, length),
                              {length, is_one_sided ? length / 2 + 1 : length, is_inverse}),
                      -2, axis)};
  // Each bin but the first and the middle one also stands for its mirror image.
  const Value half = sliced(x, -2, 0, length / 2 + 1);
  const Value bin = unsqueeze(arange_like(half, -2), {1});
  const Value doubled = where((bin == 0) | (2 * bin == length), half, 2 * half);
  return {move_axis(slice(fourier(doubled, {length, length, true}), -1, 0, 1), -2, axis)};
}

Values short_time_transform(Call& call) {
  const Value x = call[0].rank() == 2 ? unsqueeze(call[0], {2}) : call[0];
  const Dim step = call.dim(1);
  const Dim length = call.has(3) ? call.dim(3) : (call.has(2) ? call[2].dim(0) : x.dim(1));
  const Value frames =
      gather(x, unsqueeze(arange((x.dim(1) - length) / step + 1), {1}) * step + arange(length), 1);
  return {fourier(call.has(2) ? frames * unsqueeze(call[2], {1}) : frames,
                  {length, call.flag("onesided", true) ? length / 2 + 1 : length})};
}

/// The window a - b cos(t) + c cos(2t), over one period of t.
Value cosine_window(const Call& call, double a, double b, double c) {
  const Dim length = call.dim(0);
  const Value t =
      cast(arange(length), f64) * two_pi / (call.flag("periodic", true) ? length : length - 1);
  return cast(a - b * cos(t) + c * cos(2 * t), call.dtype("output_datatype", f32));
}

Values mel_weights(Call& call) {
  const std::int64_t bands = call.known_int(0);
  const std::int64_t length = call.known_int(1);
  const auto mel = [&](std::size_t input) {
    return 2595 * std::log10(1 + call.known(call[input]).item() / 700);
  };
  const double low = mel(3);
  const double step = (mel(4) - low) / static_cast<double>(bands + 2);
  // The bin at which each triangle starts, peaks and ends.
  const Value hertz = 700 * (pow(10, (cast(arange(bands + 2), f64) * step + low) / 2595) - 1);
  const Value edges = floor(hertz * (length + 1) / call.known_int(2));
  const Value start = slice(edges, 0, 0, -2);
  const Value peak = slice(edges, 0, 1, -1);
  const Value end = slice(edges, 0, 2, to_end);
  const Value bin = unsqueeze(cast(arange(length / 2 + 1), f64), {1});
  const Value slope = where(bin < peak, (bin - start) / maximum(peak - start, 1),
                            (end - bin) / maximum(end - peak, 1));
  return {cast(where(bin == peak, 1, relu(slope)), call.dtype("output_datatype", f32))};
}

}  // namespace

void add_signals(Operators& table) {
  table.push_back({"DFT", 3, dft, Operator::widens, "it takes quadratic time and memory"});
  table.push_back({"STFT", 4, short_time_transform, Operator::widens});
  table.push_back({"HannWindow", 1,
                   [](Call& call) -> Values { return {cosine_window(call, 0.5, 0.5, 0)}; },
                   Operator::discrete});
  table.push_back({"HammingWindow", 1,
                   [](Call& call) -> Values {
                     return {
                         cosine_window(call, call.real("alpha", call.opset < 29 ? 25.0 / 46 : 0.54),
                                       call.real("beta", call.opset < 29 ? 21.0 / 46 : 0.46), 0)};
                   },
                   Operator::discrete});
  table.push_back({"BlackmanWindow", 1,
                   [](Call& call) -> Values { return {cosine_window(call, 0.42, 0.5, 0.08)}; },
                   Operator::discrete});
  table.push_back({"MelWeightMatrix", 5, mel_weights, Operator::discrete});
}

}  // namespace gradcut::onnx
