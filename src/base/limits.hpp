// The most that a file may ask for, far above what any real model does. docs/limits.md lists them.
#pragma once

#include <cstddef>

namespace gradcut::limits {

inline constexpr std::size_t json_depth = 200;
/// It is protobuf's own.
inline constexpr std::size_t message_depth = 100;
/// Of an ONNX file. Two bytes make a message, which takes hundreds in memory.
inline constexpr std::size_t messages = 10'000'000;
/// Of functions and subgraphs together.
inline constexpr std::size_t call_depth = 64;
/// A function's count once for each call.
inline constexpr std::size_t imported_nodes = 1'000'000;
inline constexpr std::size_t imported_values = 2'000'000;
/// Of any program, so that their numbers fit in 32 bits.
inline constexpr std::size_t values = 2'000'000'000;

}  // namespace gradcut::limits
