#include "formats/zip.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include "base/arithmetic.hpp"
#include "base/memory_limit.hpp"

namespace gradcut::formats {
namespace {

using Number = std::uint64_t;

constexpr std::string_view local_header_signature = "PK\3\4";
constexpr std::string_view central_header_signature = "PK\1\2";
constexpr std::string_view end_signature = "PK\5\6";
constexpr std::string_view zip64_end_signature = "PK\6\6";
constexpr std::string_view zip64_locator_signature = "PK\6\7";
/// This value in a 32-bit field says that the real number is in the entry's ZIP64 extra field.
constexpr Number zip64_marker = 0xFFFFFFFF;
constexpr Number deflate_method = 8;

std::string_view part(std::string_view bytes, Number at, Number count) {
  if (at > bytes.size() || count > bytes.size() - at)
    fail("its zip structure is damaged: it points beyond its end");
  return bytes.substr(at, count);
}

/// The archive may be a mapped file, so its parts are copied before they are looked at.
std::string copied_part(std::string_view archive, Number at, Number count) {
  std::string buffer;
  return std::string(stable_bytes(part(archive, at, count), buffer));
}

Number number_at(std::string_view bytes, Number at, std::size_t width) {
  Number number = 0;
  std::memcpy(&number, part(bytes, at, width).data(), width);
  return number;
}

/// Encodes numbers as little-endian bytes. Each comes with its width in bytes.
std::string little_endian(std::initializer_list<std::pair<Number, std::size_t>> fields) {
  std::string bytes;
  for (const auto& [number, width] : fields)
    bytes.append(reinterpret_cast<const char*>(&number), width);
  return bytes;
}

Number checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

/// Deflates, or inflates, a raw stream. zlib counts in 32 bits, so it gets one piece at a time.
std::string run_zlib(std::string_view from, std::size_t most, bool deflates) {
  z_stream stream{};
  const int started = deflates ? deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED,
                                              -MAX_WBITS, 8, Z_DEFAULT_STRATEGY)
                               : inflateInit2(&stream, -MAX_WBITS);
  if (started != Z_OK) fail("zlib is out of memory");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream,
                                                             deflates ? deflateEnd : inflateEnd);
  constexpr std::size_t piece = 1 << 20;
  std::string to;
  for (int status = Z_OK; status != Z_STREAM_END;) {
    if (status != Z_OK || stream.total_out > most) fail("its compressed data are damaged");
    to.resize(stream.total_out + std::min(piece, 1024 + 4 * from.size()));
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(from.data())) + stream.total_in;
    stream.avail_in = std::min(piece, from.size() - stream.total_in);
    stream.next_out = reinterpret_cast<Bytef*>(&to[stream.total_out]);
    stream.avail_out = to.size() - stream.total_out;
    status = deflates
                 ? deflate(&stream,
                           stream.total_in + stream.avail_in == from.size() ? Z_FINISH : Z_NO_FLUSH)
                 : inflate(&stream, Z_NO_FLUSH);
  }
  to.resize(stream.total_out);
  return to;
}

/// An entry's size, compressed size and offset, from its header in the central directory.
std::array<Number, 3> sizes_and_offset(std::string_view central_header, std::string_view extra) {
  std::array place{number_at(central_header, 24, 4), number_at(central_header, 20, 4),
                   number_at(central_header, 42, 4)};
  for (Number at = 0; at + 4 <= extra.size(); at += 4 + number_at(extra, at + 2, 2)) {
    if (number_at(extra, at, 2) != 1) continue;
    for (Number next = at + 4; Number & field : place) {
      if (field == zip64_marker) field = number_at(extra, std::exchange(next, next + 8), 8);
    }
  }
  return place;
}

}  // namespace

void for_each_zip_entry(std::string_view archive,
                        const std::function<void(std::string, std::string_view)>& visit) {
  if (!archive.starts_with("PK")) fail("it is not an .npz file: it is no zip archive");
  // The end of the central directory may be followed by a comment of up to 64 kB.
  const std::size_t tail_bytes = std::min<std::size_t>(archive.size(), 65 << 10);
  const std::string tail = copied_part(archive, archive.size() - tail_bytes, tail_bytes);
  const std::size_t end = tail.rfind(end_signature);
  if (end == std::string::npos || tail.size() - end < 22)
    fail("the file is truncated: its zip directory is missing");
  Number entries = number_at(tail, end + 10, 2);
  Number at = number_at(tail, end + 16, 4);
  if (end >= 20 && part(tail, end - 20, 4) == zip64_locator_signature) {
    const std::string zip64_end = copied_part(archive, number_at(tail, end - 12, 8), 56);
    entries = number_at(zip64_end, 32, 8);
    at = number_at(zip64_end, 48, 8);
  }
  for (; entries > 0; --entries) {
    const std::string central_header = copied_part(archive, at, 46);
    if (!central_header.starts_with(central_header_signature)) fail("its zip directory is damaged");
    const std::string name = copied_part(archive, at + 46, number_at(central_header, 28, 2));
    const std::string extra =
        copied_part(archive, at + 46 + name.size(), number_at(central_header, 30, 2));
    at += 46 + name.size() + extra.size() + number_at(central_header, 32, 2);
    if (name.ends_with('/')) continue;

    const auto [size, packed_size, offset] = sizes_and_offset(central_header, extra);
    const Number method = number_at(central_header, 10, 2);
    if ((number_at(central_header, 8, 2) & 1) != 0 || (method != 0 && method != deflate_method))
      fail("{} is encrypted, or compressed by another method than deflate", printable(name));
    const std::string entry = copied_part(archive, offset, 30);
    if (copied_part(archive, offset + 30, number_at(entry, 26, 2)) != name)
      fail("its zip directory is damaged: it lists {}, which is not there", printable(name));
    std::string buffer;
    const std::string_view packed = stable_bytes(
        part(archive, offset + 30 + name.size() + number_at(entry, 28, 2), packed_size), buffer);
    if (method != 0) require_memory(checked_mul<Number>(size, 2));  // the text grows by doubling
    const std::string unpacked = method == 0 ? "" : run_zlib(packed, size, false);
    const std::string_view bytes = method == 0 ? packed : unpacked;
    if (bytes.size() != size || checksum(bytes) != number_at(central_header, 16, 4))
      fail("{} is damaged: its checksum does not match", printable(name));
    visit(name, bytes);
  }
  if (copied_part(archive, at, 4) == central_header_signature)
    fail("its zip directory is damaged: it has more entries than it says");
}

void ZipWriter::add(const std::string& name, std::string_view bytes) {
  if (name.size() > 0xFFFF) fail("its name is too long");
  const std::string deflated = deflates_ ? run_zlib(bytes, SIZE_MAX, true) : "";
  const std::string_view packed = deflates_ ? deflated : bytes;
  // The header says version 4.5, names in UTF-8, and the date 1980-01-01. All sizes are 64-bit.
  const std::string common = little_endian({{45, 2},
                                            {1 << 11, 2},
                                            {deflates_ ? deflate_method : 0, 2},
                                            {0, 2},
                                            {0x21, 2},
                                            {checksum(bytes), 4},
                                            {zip64_marker, 4},
                                            {zip64_marker, 4},
                                            {name.size(), 2}});
  const std::string sizes = little_endian({{bytes.size(), 8}, {packed.size(), 8}});
  const std::string entry = std::string(local_header_signature) + common +
                            little_endian({{20, 2}}) + name + little_endian({{1, 2}, {16, 2}}) +
                            sizes;
  directory_ += std::string(central_header_signature) + little_endian({{45, 2}}) + common +
                little_endian({{28, 2}, {0, 6}, {0, 4}, {zip64_marker, 4}}) + name +
                little_endian({{1, 2}, {24, 2}}) + sizes + little_endian({{offset_, 8}});
  file_.write(entry);
  file_.write(packed);
  offset_ += entry.size() + packed.size();
  ++entries_;
}

void ZipWriter::commit() {
  file_.write(directory_);
  if (entries_ >= 0xFFFF || offset_ + directory_.size() >= zip64_marker) {
    file_.write(std::string(zip64_end_signature) + little_endian({{44, 8},
                                                                  {45, 2},
                                                                  {45, 2},
                                                                  {0, 8},
                                                                  {entries_, 8},
                                                                  {entries_, 8},
                                                                  {directory_.size(), 8},
                                                                  {offset_, 8}}));
    file_.write(std::string(zip64_locator_signature) +
                little_endian({{0, 4}, {offset_ + directory_.size(), 8}, {1, 4}}));
  }
  const Number entries = std::min<Number>(entries_, 0xFFFF);
  file_.write(std::string(end_signature) +
              little_endian({{0, 4},
                             {entries, 2},
                             {entries, 2},
                             {std::min<Number>(directory_.size(), zip64_marker), 4},
                             {std::min(offset_, zip64_marker), 4},
                             {0, 2}}));
  file_.commit();
}

}  // namespace gradcut::formats
