// File descriptors, and what `stat` tells of a file.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace gradcut::formats {

/// Owns a file descriptor. It is false if the call that should have opened it failed.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

using FileStatus = struct stat;

inline bool is_same_file(const FileStatus& a, const FileStatus& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/// Whether the path still leads to the open file.
inline bool is_at(int descriptor, const std::string& path) {
  FileStatus opened{};
  FileStatus named{};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         is_same_file(opened, named);
}

/// The text of `errno`.
inline std::string last_cause() { return std::generic_category().message(errno); }

}  // namespace gradcut::formats
