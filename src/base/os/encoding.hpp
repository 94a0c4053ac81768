// Converting text between character encodings, with the system's tables.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

namespace gradcut::os {

struct Transcoded {
  std::size_t bytes_read;
  std::size_t bytes_written;
};

/// Converts text until it ends, holds bytes that are not valid, or fills `output`. The encodings
/// have iconv's names. The result is empty if the system does not know one of them.
std::optional<Transcoded> transcode(std::string_view text, const char* from, const char* to,
                                    std::span<char> output);

}  // namespace gradcut::os
