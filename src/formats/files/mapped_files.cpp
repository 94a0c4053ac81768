// Files that are mapped, and reading them so that a change is an error and never a signal. The
// kernel does the copying, since it answers a page that has gone with an error code.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>

#include "base/memory_limit.hpp"
#include "base/os/memory.hpp"
#include "base/storage.hpp"
#include "formats/files/files.hpp"
#include "formats/mapping.hpp"
#include "gradcut/detail/files.hpp"

namespace gradcut {
namespace formats {
namespace {

struct Mapping {
  InputFile file;
  const char* first;

  void read(const char* from, std::size_t bytes, void* to) const {
    reading(file.path(), [&] { file.read(static_cast<std::size_t>(from - first), bytes, to); });
  }
  void require_unchanged() const {
    reading(file.path(), [&] { file.require_unchanged(); });
  }
};

/// All live mappings. They are found by address, so that any view of a mapped tensor counts too.
class Mappings {
 public:
  void add(const Mapping& mapping) {
    const std::scoped_lock lock(mutex_);
    by_address_.emplace(mapping.first, mapping);
  }
  void remove(const char* first) {
    const std::scoped_lock lock(mutex_);
    by_address_.erase(first);
  }
  /// Finds the mapping that holds an address, or returns null. The result lives as long as the
  /// memory at that address.
  const Mapping* find(const void* memory) {
    const auto* const address = static_cast<const char*>(memory);
    const std::scoped_lock lock(mutex_);
    const auto found = by_address_.lower_bound(address);
    if (found == by_address_.end()) return nullptr;
    const Mapping& mapping = found->second;
    return std::less<>()(address, mapping.first + mapping.file.size()) ? &mapping : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<const char*, Mapping, std::greater<>> by_address_;
};

/// The registry of mappings. Each mapping shares its ownership, since a user's static tensor may be
/// destroyed after this static.
const std::shared_ptr<Mappings>& mappings() {
  static const auto all = std::make_shared<Mappings>();
  return all;
}

/// Copies rows of a table that lies in the tensor's memory.
void gather(const Tensor& tensor, const char* table, std::size_t row_bytes,
            std::span<const std::int64_t> rows, std::byte* to) {
  const Mapping* mapping = mappings()->find(table);
  if (mapping != nullptr) {
    const bool is_done = os::try_gather(table, row_bytes, rows, to);
    mapping->require_unchanged();
    if (is_done) return;
  }
  // A sandbox may forbid the system call behind `try_gather`. The rows then come from the file,
  // unless the tensor has been written to and so differs from it.
  const bool reads_file = mapping != nullptr && storage_of(tensor).version() == 0;
  for (const std::int64_t row : rows) {
    if (reads_file) {
      mapping->read(table + row * row_bytes, row_bytes, to);
    } else {
      std::memcpy(to, table + row * row_bytes, row_bytes);
    }
    to += row_bytes;
  }
}

/// Copies a strided view of a mapped file. It halves the view along its widest axis until the bytes
/// that it spans are few enough to copy into a buffer.
void copy_strided(const Tensor& from, const Tensor& to) {
  View view = view_of(from);
  const Extent extent = extent_of(view.sizes, view.strides);
  const auto width = static_cast<std::int64_t>(element_bytes(view.dtype));
  const auto bytes = static_cast<std::size_t>((extent.end - extent.begin) * width);
  if (constexpr std::size_t most_bytes = 1 << 20; bytes > most_bytes) {
    const auto reach = [&](std::size_t axis) {
      return (view.sizes[axis] - 1) * std::abs(view.strides[axis]);
    };
    std::size_t axis = 0;
    for (std::size_t other = 1; other < from.rank(); ++other) {
      if (reach(other) > reach(axis)) axis = other;
    }
    const std::int64_t size = view.sizes[axis];
    copy_strided(from.slice(axis, 0, size / 2), to.slice(axis, 0, size / 2));
    copy_strided(from.slice(axis, size / 2, size), to.slice(axis, size / 2, size));
    return;
  }
  const Memory spanned = allocate(bytes);
  gather(from, static_cast<const char*>(view.data) + extent.begin * width, bytes,
         std::array<std::int64_t, 1>{}, spanned.get());
  view.data = spanned.get() - extent.begin * width;
  copy_elements(view, view_of(to));
}

}  // namespace

std::shared_ptr<const char> InputFile::map() const {
  if (size() < least_mapped_bytes) return snapshot();
  void* const memory = os::map_copy_on_write(descriptor(), size());
  if (memory == nullptr) fail("{}", os::last_error());
  const std::shared_ptr<const char> first(
      static_cast<const char*>(memory), [memory, size = size(), all = mappings()](const char* at) {
        all->remove(at);
        os::unmap(memory, size);
      });
  // Anonymous pages take the place of the header, since truncation drops even pages that were
  // copied on a write.
  constexpr std::size_t header_bytes = 128 << 10;
  if (!os::map_anonymous_over(memory, header_bytes)) fail("{}", os::last_error());
  read(0, header_bytes, memory);
  mappings()->add({*this, first.get()});
  return first;
}

std::string_view stable_bytes(std::string_view bytes, std::string& buffer) {
  const Mapping* mapping = mappings()->find(bytes.data());
  if (mapping == nullptr) return bytes;
  require_memory(bytes.size());
  buffer.resize(bytes.size());
  mapping->read(bytes.data(), bytes.size(), buffer.data());
  return buffer;
}

bool is_verbatim(DType dtype) { return dtype != boolean && element_bits(dtype) >= 8; }

Tensor copied_tensor(std::string_view bytes, DType dtype, const Sizes& sizes) {
  const Mapping* mapping = mappings()->find(bytes.data());
  if (mapping == nullptr || !is_verbatim(dtype) ||
      bytes.size() != packed_byte_count(dtype, sizes)) {
    std::string buffer;
    return from_bytes(stable_bytes(bytes, buffer), dtype, sizes);
  }
  Tensor tensor = uninitialised(dtype, sizes);
  mapping->read(bytes.data(), bytes.size(), data_of(tensor));
  return tensor;
}

Tensor mapped_tensor(const std::shared_ptr<const char>& file, const char* first, DType dtype,
                     const Sizes& sizes) {
  if (file == nullptr || !is_verbatim(dtype) ||
      reinterpret_cast<std::uintptr_t>(first) % element_bytes(dtype) != 0)
    return {};
  return Tensor::borrow(const_cast<char*>(first), dtype, sizes, {},
                        std::const_pointer_cast<char>(file));
}

}  // namespace formats

void detail::gather_rows(const Tensor& tensor, std::span<const std::int64_t> rows, std::byte* to) {
  if (tensor.count() == 0) return;
  formats::gather(tensor, static_cast<const char*>(data_of(tensor)),
                  byte_count(tensor) / static_cast<std::size_t>(tensor.sizes()[0]), rows, to);
}

Tensor detail::contiguous_on_host(const Tensor& tensor) {
  if (tensor.is_contiguous() || tensor.count() == 0 ||
      formats::mappings()->find(data_of(tensor)) == nullptr)
    return tensor.to(Device()).contiguous();
  Tensor copy = uninitialised(tensor.dtype(), tensor.sizes());
  formats::copy_strided(tensor, copy);
  return copy;
}

}  // namespace gradcut
