#include "formats/files/files.hpp"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

namespace gradcut::formats {

InputFile::InputFile(const std::string& path) : path_(path) {
  // Opening a pipe would wait for its writer, so the kind of file is checked first.
  if (stat(path.c_str(), &opened_) != 0) fail("{}", last_cause());
  if (!S_ISREG(opened_.st_mode)) fail("it is not a regular file");
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file || fstat(file.get(), &opened_) != 0) fail("{}", last_cause());
  if (size() == 0) fail("the file is empty");
  file_ = std::make_shared<const Descriptor>(std::move(file));
}

void InputFile::read(std::size_t offset, std::size_t bytes, void* to) const {
  if (offset > size() || bytes > size() - offset) {
    fail("the file is truncated: it has {} bytes, but needs {} from byte {}", size(), bytes,
         offset);
  }
  std::size_t done = 0;
  while (done < bytes) {
    const ssize_t count = pread(descriptor(), static_cast<char*>(to) + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail("{}", last_cause());
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  // A write sets the time before it changes any byte, so a check after the read sees it.
  require_unchanged();
  if (done < bytes) fail("the file shrank while it was read");
}

std::string InputFile::read(std::size_t offset, std::size_t bytes) const {
  std::string text(std::min(bytes, size()), '\0');
  read(offset, bytes, text.data());
  return text;
}

void InputFile::require_unchanged() const {
  FileStatus now{};
  if (fstat(descriptor(), &now) != 0) fail("{}", last_cause());
  if (now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec)
    fail("the file has changed since it was opened");
}

void InputFile::require_not_replaced() const {
  if (!is_at(descriptor(), path_)) fail("the file was replaced while it was read");
}

std::string extension_of(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& c : extension) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return extension;
}

}  // namespace gradcut::formats
