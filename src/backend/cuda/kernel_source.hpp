// Writing one __global__ function. Sizes and strides are numbers in its text, so the compiler turns
// each division into a multiplication. `I` is its index type: 32 bits wherever those are enough.
#pragma once

#include <vector>

#include <algorithm>
#include "backend/cuda/numbers.hpp"
#include "backend/cuda/stream.hpp"
#include "base/fail.hpp"

namespace gradcut::backend::cuda {

inline constexpr std::int64_t block_threads = 256;

/// Elements in an operand of a step, or in its workspace.
struct Array {
  static constexpr std::size_t workspace = SIZE_MAX;

  const Sizes& sizes() const { return layout.sizes; }
  std::int64_t count() const { return layout.sizes.count(); }
  /// Other elements of the same memory.
  Array with(const Sizes& sizes, const Sizes& strides, std::int64_t further = 0) const {
    return {operand, dtype, {sizes, strides, layout.offset + further}, is_state};
  }
  std::byte* address(const Launch& launch) const;

  std::size_t operand;
  DType dtype;
  /// Its offset is from the operand's first element.
  Layout layout;
  /// It is the caller's, so no kernel may write it once there has been a fault.
  bool is_state = false;
};

/// The offset under `strides` of the element that is `position`th in row-major order.
Code offset_of(const Code& position, const Sizes& sizes, const Sizes& strides);
inline Code offset_of(const Code& position, const Array& array) {
  return offset_of(position, array.sizes(), array.layout.strides);
}
/// Its coordinate along one axis.
Code coordinate_of(const Code& position, const Sizes& sizes, std::size_t axis);

class KernelSource {
 public:
  /// The name of a parameter that points to the array, by default as its stored type.
  Code pointer(const Array& array, const Code& type = "");
  /// An element's bits, to read.
  Code element(const Array& array, const Code& offset) {
    return fmt::format("{}[{}]", pointer(array), offset);
  }
  /// An element, in its working type.
  Code load(const Array& array, const Code& offset) {
    return decoded(element(array, offset), array.dtype);
  }
  void store_bits(const Array& array, const Code& offset, const Code& bits);
  /// `number` has the working type of `from`, by default the array's own.
  void store(const Array& array, const Code& offset, const Code& number,
             std::optional<DType> from = {}) {
    store_bits(array, offset, encoded(number, from.value_or(array.dtype), array.dtype));
  }
  /// An expression that records a fault, and is 0. A kernel has one error.
  Code report_error(DeviceError text, const Code& found);

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
    add_line(fmt::format(text, std::forward<Arguments>(arguments)...));
  }
  /// Opens a loop in which the threads share out each `i` below `count`. The kernel's end closes
  /// it.
  void for_each(std::int64_t count, std::int64_t per_thread = 1);
  /// Opens a loop over `row`, in which `lanes` threads work on each, as `lane`. They are one, a
  /// warp or the block.
  void for_each_row(std::int64_t rows, std::int64_t lanes);
  /// For a kernel that shares its work out by itself.
  void set_grid(std::int64_t blocks, std::int64_t parts = 1);
  /// Has `I` be wide enough for this, as it is for every array and every loop.
  void reach(std::int64_t index) { reach_ = std::max(reach_, index); }

  bool is_idle() const { return grid[0] == 0; }
  /// Its parameters and its body.
  Code text() const;
  bool uses_fault() const { return error.has_value() || writes_state_; }

  std::vector<Array> arrays;
  std::optional<DeviceError> error;
  std::array<unsigned, 2> grid{0, 1};

 private:
  void add_line(const Code& text);

  std::vector<Code> types_;
  Code body_;
  int depth_ = 1;
  std::int64_t reach_ = 0;
  bool writes_state_ = false;
};

}  // namespace gradcut::backend::cuda
