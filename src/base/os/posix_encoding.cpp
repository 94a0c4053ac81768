#include <iconv.h>

#include <cstdint>

#include "base/os/encoding.hpp"

namespace gradcut::os {

std::optional<Transcoded> transcode(std::string_view text, const char* from, const char* to,
                                    std::span<char> output) {
  iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return std::nullopt;
  char* next_in = const_cast<char*>(text.data());
  char* next_out = output.data();
  std::size_t unread = text.size();
  std::size_t room = output.size();
  iconv(converter, &next_in, &unread, &next_out, &room);
  iconv_close(converter);
  return Transcoded{.bytes_read = text.size() - unread, .bytes_written = output.size() - room};
}

}  // namespace gradcut::os
