#include "data/text.hpp"

#include <iconv.h>
#include <zlib.h>

#include <algorithm>
#include <cstdint>

#include "base/fail.hpp"
#include "base/memory_limit.hpp"
#include "formats/files/files.hpp"

namespace gradcut::data {
namespace {

using namespace std::string_view_literals;

/// A gzip file may have several members, whose contents follow each other.
std::string gunzip(std::string_view packed) {
  z_stream stream{};
  if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) fail("zlib is out of memory");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);
  std::string bytes;
  std::string piece(1 << 16, '\0');
  for (int status = Z_OK; status != Z_STREAM_END || !packed.empty();) {
    if (status == Z_STREAM_END) inflateReset(&stream);
    const std::size_t offered = std::min(packed.size(), piece.size());
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_BUF_ERROR) fail("the file is truncated: its gzip stream ends early");
    if (status != Z_OK && status != Z_STREAM_END) fail("its gzip stream is damaged");
    packed.remove_prefix(offered - stream.avail_in);
    if (bytes.size() + piece.size() > bytes.capacity()) require_memory(3 * bytes.capacity());
    bytes.append(piece, 0, piece.size() - stream.avail_out);
  }
  return bytes;
}

const char* encoding_by_mark(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return "UTF-16";
  return "UTF-8";
}

}  // namespace

Converted convert(std::string_view bytes, const std::string& from, const char* to) {
  // The buffer is generous, but only the pages that iconv fills take memory.
  std::size_t room = from == to ? bytes.size() : 4 * bytes.size();
  Converted result{std::make_unique_for_overwrite<char[]>(room), {}, from};
  iconv_t converter = iconv_open(to, from.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    fail("there is no encoding {}: `iconv -l` lists those that --encoding takes", printable(from));
  char* next_in = const_cast<char*>(bytes.data());
  char* next_out = result.memory.get();
  std::size_t unread = bytes.size();
  iconv(converter, &next_in, &unread, &next_out, &room);
  iconv_close(converter);
  result.text = {result.memory.get(), next_out};
  result.is_whole = unread == 0;
  return result;
}

Converted read_text(const std::string& path, const std::string& encoding) {
  formats::InputFile file(path);
  require_memory(2 * file.size());
  std::string bytes = file.read(0, file.size());
  if (bytes.starts_with("\x1F\x8B")) bytes = gunzip(bytes);
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0"))
    fail("it is a workbook or an archive: save the sheet as CSV");
  Converted result = convert(bytes, encoding.empty() ? encoding_by_mark(bytes) : encoding);
  if (result.text.starts_with("\xEF\xBB\xBF")) result.text.remove_prefix(3);
  return result;
}

}  // namespace gradcut::data
