// NumPy's format for one array: a magic string, a Python dict as the header, then the elements.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "gradcut/tensor.hpp"

namespace gradcut::formats {

/// The fields of a parsed .npy header. The views point into the file's bytes.
struct NpyArray {
  /// The dtype as NumPy writes it, such as `<f4` or `<U7`. For records it is `[`.
  std::string_view descr;
  bool is_fortran = false;
  Sizes sizes;
  std::string_view elements;

  /// The dtype without its byte order, such as `f4`.
  std::string_view code() const;
  /// Whether a tensor can hold the elements.
  bool holds_numbers() const;
  /// Reshapes the flat elements, which are in the file's C or Fortran order, to the array's shape.
  Tensor arranged(const Tensor& flat) const;
};
NpyArray parse_npy_header(std::string_view bytes);

/// Calls `visit` with the name and the .npy bytes of each array, and adds the name to its errors.
void for_each_npz_array(const std::string& path,
                        const std::function<void(const std::string&, std::string_view)>& visit);

/// Parses the bytes of an .npy file. If `file` is the mapping that holds them, the tensor borrows
/// its memory where it can.
Tensor parse_npy(std::string_view bytes, const std::shared_ptr<const char>& file = nullptr);
std::string to_npy(const Tensor& tensor);

}  // namespace gradcut::formats
