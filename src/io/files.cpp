#include "io/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

namespace gradcut::io {
namespace {

std::string last_cause() { return std::generic_category().message(errno); }

}  // namespace

void CloseFile::operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }

InputFile::InputFile(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail("{}", last_cause());
  if (!S_ISREG(status.st_mode)) fail("it is not a regular file");
  file_.reset(std::fopen(path.c_str(), "rbe"));
  if (file_ == nullptr) fail("{}", last_cause());
  size_ = static_cast<std::size_t>(status.st_size);
  if (size_ == 0) fail("the file is empty");
}

void InputFile::read(std::size_t offset, std::size_t bytes, void* to) {
  if (offset > size_ || bytes > size_ - offset) {
    fail("the file is truncated: it has {} bytes, but needs {} from byte {}", size_, bytes, offset);
  }
  if (fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) != 0 ||
      std::fread(to, 1, bytes, file_.get()) != bytes) {
    fail("{}", std::ferror(file_.get()) != 0 ? last_cause() : "the file shrank while it was read");
  }
}

std::string InputFile::read(std::size_t offset, std::size_t bytes) {
  std::string text(std::min(bytes, size_), '\0');
  read(offset, bytes, text.data());
  return text;
}

std::shared_ptr<const char> InputFile::map() {
  void* const memory = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                            fileno(file_.get()), 0);
  if (memory == MAP_FAILED) fail("{}", last_cause());
  return {static_cast<const char*>(memory),
          [memory, size = size_](const char* /*first*/) { munmap(memory, size); }};
}

Tensor mapped_tensor(const std::shared_ptr<const char>& file, const char* first, DType dtype,
                     const Sizes& sizes) {
  if (file == nullptr || dtype == boolean || element_bits(dtype) < 8 ||
      reinterpret_cast<std::uintptr_t>(first) % element_bytes(dtype) != 0)
    return {};
  return Tensor::borrow(const_cast<char*>(first), dtype, sizes, {},
                        std::const_pointer_cast<char>(file));
}

std::string extension_of(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& c : extension) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return extension;
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  for (int attempt = 0; file_ == nullptr; ++attempt) {
    temporary_ = fmt::format("{}.{}-{}.partial", path_, getpid(), attempt);
    file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
    if (file_ == nullptr && errno != EEXIST) refuse();
  }
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::refuse() const { fail("cannot write {}: {}", path_, last_cause()); }

void OutputFile::write(std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1) refuse();
}

void OutputFile::finish() {
  if (file_ == nullptr) return;
  if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0) refuse();
  if (std::fclose(file_.release()) != 0) refuse();
}

void OutputFile::commit() {
  finish();
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) refuse();
  temporary_.clear();
  // The new name outlasts a power cut only once its folder is on the disk. Not all can be opened.
  const std::filesystem::path folder = std::filesystem::absolute(path_).parent_path();
  if (const int handle = open(folder.c_str(), O_RDONLY | O_CLOEXEC); handle >= 0) {
    fsync(handle);
    close(handle);
  }
}

}  // namespace gradcut::io
