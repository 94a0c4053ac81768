// What the reader and the writer of program files share. docs/formats.md describes the format.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/files/file_pair.hpp"
#include "formats/json.hpp"
#include "gradcut/program.hpp"
#include "gradcut/type.hpp"

namespace gradcut::formats {

inline constexpr std::string_view program_format = "gradcut.program";
inline constexpr std::int64_t program_version = 1;

Program load_json(const std::string& path);
void save_json(const Program& program, const std::string& path);
/// The text that `save_json` would write to the JSON file, in ASCII.
std::string json_text(const Program& program);

/// `model.json` has its tensors in `model.safetensors`. The name is never read from the file, so no
/// file can point outside its folder.
std::string weights_path(const std::string& program_path);
/// The weights file that a saved program reads, if it reads one.
std::vector<std::string> weights_files_of(const std::string& program_path);
inline constexpr PairFormat program_pair{weights_path, weights_files_of, false};

/// Encodes metadata without loss: an entry that is not UTF-8 is written in hexadecimal.
Json metadata_to_json(const std::map<std::string, std::string>& metadata);
std::map<std::string, std::string> metadata_from_json(const Json& json);

/// A dim is a number, or a string such as "batch", "2*n+1" or "?".
Json shape_to_json(const Shape& shape);
Shape shape_from_json(const Json& json);

/// A float is a number, or "nan", "inf" or "-inf".
Json float_to_json(double value);
double float_from_json(const Json& json);

}  // namespace gradcut::formats
