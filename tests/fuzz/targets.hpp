// What the fuzzers feed: each reader, and the pipeline behind the readers of models.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fuzz {

const std::vector<std::string>& target_names();

/// False if the bytes were refused with an Error, or took too long. Anything else that is thrown is
/// a fault.
bool feed(std::string_view target, std::string_view bytes);

/// A file in a folder that is removed when the process ends.
std::string scratch_path(const std::string& name);
std::string write_scratch(const std::string& name, std::string_view bytes);
std::string read_scratch(const std::string& name);

/// A program file and its weights are one input, with this between them.
inline constexpr char weights_mark = '\0';

/// Trains a small model, from the checkpoint if that is there.
void train_from(const std::string& checkpoint, int epochs);

}  // namespace fuzz
