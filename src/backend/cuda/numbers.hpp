// How each dtype is stored and computed with in CUDA source.
#pragma once

#include <string>

#include "gradcut/dtype.hpp"

namespace gradcut::backend::cuda {

using Code = std::string;

/// The dtype whose C++ type holds a number of this dtype while a kernel works on it: f32 for itself
/// and the 16-bit floats, f64 for other floats, u64 for itself, and i64 for the rest.
DType working(DType dtype);
/// The C++ type of an element in memory.
Code stored_type(DType dtype);
inline Code working_type(DType dtype) { return stored_type(working(dtype)); }
/// A function of the math library, as in `expf`, for the working type.
Code math(const char* function, DType dtype);
Code literal(double number);

/// Converts an element's stored bits to its working type.
Code decoded(const Code& element, DType dtype);
/// Converts a number of the working type of `from` to the stored bits of `to`, as a cast does.
Code encoded(const Code& number, DType from, DType to);
/// The struct that encodes and decodes a float of 16 bits or fewer.
Code format_type(DType dtype);

}  // namespace gradcut::backend::cuda
