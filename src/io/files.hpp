// Reading files, and replacing them without ever leaving one half written.
#pragma once

#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "base/fail.hpp"
#include "gradcut/tensor.hpp"

namespace gradcut::io {

struct CloseFile {
  void operator()(std::FILE* file) const;
};

/// Its errors give the cause alone: `reading` adds the path.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  std::size_t size() const { return size_; }
  /// Throws if the file ends first.
  void read(std::size_t offset, std::size_t bytes, void* to);
  std::string read(std::size_t offset, std::size_t bytes);
  /// All of the file, for as long as the pointer lives. A write would change a private copy.
  std::shared_ptr<const char> map();

 private:
  std::unique_ptr<std::FILE, CloseFile> file_;
  std::size_t size_ = 0;
};

/// Writes under a temporary name. Unless it is committed, the destination stays as it was.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  /// Makes sure that all is on the disk, so that `commit` has only to rename.
  void finish();
  void commit();

 private:
  [[noreturn]] void refuse() const;

  std::string path_;
  std::string temporary_;
  std::unique_ptr<std::FILE, CloseFile> file_;
};

/// A tensor whose elements lie in a mapped file. Undefined if there is no file, or they have to be
/// checked, unpacked or aligned first.
Tensor mapped_tensor(const std::shared_ptr<const char>& file, const char* first, DType dtype,
                     const Sizes& sizes);

/// In lower case, with its dot.
std::string extension_of(const std::string& path);

/// Runs `read`, and puts the path before the message of any Error.
template <class Read>
auto reading(const std::string& path, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    fail("cannot read {}: {}", path, error.what());
  } catch (const std::bad_alloc&) {
    fail("cannot read {}: out of memory: what it holds does not fit", path);
  }
}

}  // namespace gradcut::io
