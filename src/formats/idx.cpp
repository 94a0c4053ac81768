// IDX: two zero bytes, a dtype code, the rank, the dims as 32-bit numbers, then the elements.
// All of it is big-endian.
#include <zlib.h>

#include <algorithm>
#include <array>

#include "base/os/files.hpp"
#include "base/storage.hpp"
#include "formats/files/files.hpp"
#include "formats/mapping.hpp"
#include "gradcut/io.hpp"

namespace gradcut {
namespace {

/// A file that zlib decompresses if it is gzipped, and otherwise passes through.
class GzipReader {
 public:
  explicit GzipReader(const formats::InputFile& source) : source_(source), file_(nullptr, gzclose) {
    os::Descriptor own = os::duplicate(source.descriptor());
    file_.reset(gzdopen(own.get(), "rb"));
    if (file_ == nullptr) fail("it cannot be opened");
    own.release();
  }

  bool is_compressed() const { return gzdirect(file_.get()) == 0; }
  /// Deflate compresses by a factor of 1032 at most.
  std::size_t most_bytes() const { return source_.size() * (is_compressed() ? 1032 : 1); }

  /// Returns the number of bytes read, which is less than `bytes` only at the end of the file.
  std::size_t read(void* to, std::size_t bytes) {
    const std::size_t count = gzfread(to, 1, bytes, file_.get());
    source_.require_unchanged();
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_BUF_ERROR) fail("the file is truncated: its gzip stream ends early");
    if (code != Z_OK) fail("its gzip stream is damaged");
    return count;
  }

  std::array<std::uint8_t, 4> word() {
    std::array<std::uint8_t, 4> bytes{};
    if (read(bytes.data(), bytes.size()) != bytes.size())
      fail("the file is truncated in its header");
    return bytes;
  }

 private:
  const formats::InputFile& source_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

DType dtype_from(const std::array<std::uint8_t, 4>& magic) {
  constexpr std::array<std::pair<int, DType>, 6> codes{
      {{0x08, u8}, {0x09, i8}, {0x0B, i16}, {0x0C, i32}, {0x0D, f32}, {0x0E, f64}}};
  for (const auto& [code, dtype] : codes) {
    if (magic[0] == 0 && magic[1] == 0 && magic[2] == code) return dtype;
  }
  if (magic[0] == 0x1F && magic[1] == 0x8B) fail("it is gzipped twice: unpack it once");
  fail("it is not an IDX file: it starts with the bytes {:02x} {:02x} {:02x} {:02x}", magic[0],
       magic[1], magic[2], magic[3]);
}

}  // namespace

Tensor formats::read_idx(const std::string& path, bool maps) {
  const InputFile source(path);
  GzipReader stream(source);
  const std::array<std::uint8_t, 4> magic = stream.word();
  const DType dtype = dtype_from(magic);
  Sizes sizes;
  for (int axis = 0; axis < magic[3]; ++axis) {
    std::int64_t size = 0;
    for (const std::uint8_t byte : stream.word()) size = size * 256 + byte;
    sizes.push_back(size);
  }
  const std::size_t width = element_bytes(dtype);
  const std::size_t bytes = static_cast<std::size_t>(sizes.count()) * width;
  const std::string type = to_string(dtype) + to_string(sizes);
  if (bytes > stream.most_bytes()) fail("the file is truncated: it is too short to hold {}", type);
  if (const std::size_t header = 4 * (1 + sizes.size());
      maps && width == 1 && !stream.is_compressed() && header + bytes == stream.most_bytes()) {
    const std::shared_ptr<const char> file = source.map();
    return mapped_tensor(file, file.get() + header, dtype, sizes);
  }
  Tensor tensor = uninitialised(dtype, sizes);
  auto* const data = static_cast<std::byte*>(data_of(tensor));
  if (const std::size_t found = stream.read(data, bytes); found != bytes) {
    fail("the file is truncated: {} takes {} bytes, but it has {}", type, bytes, found);
  }
  if (std::byte extra{}; stream.read(&extra, 1) != 0) fail("it has more data than {} takes", type);
  for (std::size_t at = 0; width > 1 && at < bytes; at += width)
    std::reverse(data + at, data + at + width);
  return tensor;
}

Tensor load_idx(const std::string& path) {
  return formats::reading(path, [&] { return formats::read_idx(path, false); });
}

}  // namespace gradcut
