// Replacing a file without ever leaving it half written.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/files.hpp"

namespace gradcut::formats {

/// A file that is written under a temporary name and renamed by `commit`. Until then the
/// destination stays as it was. A link is followed, and a stream (`detail::is_stream`) is written
/// to directly.
class OutputFile {
 public:
  /// A file that is replaced keeps its permissions. A new one gets those of `like`, if that exists.
  explicit OutputFile(std::string path, const std::string& like = "");
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  /// Flushes and syncs the file, so that `commit` has only to rename it.
  void finish();
  void commit();
  /// The status of the file that is being written.
  os::FileStatus status() const;

 private:
  struct Close {
    void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
  };

  os::Descriptor create_temporary(std::filesystem::perms permissions);
  int descriptor() const { return os::descriptor_of(file_.get()); }
  [[noreturn]] void refuse() const;

  std::string path_;
  /// The path with its links followed.
  std::string target_;
  /// The temporary file's path. It is empty for a stream, and after the commit.
  std::string temporary_;
  /// The file stays open, and so locked, until it has been renamed or removed.
  std::unique_ptr<std::FILE, Close> file_;
};

/// The path with a suffix. A name that would be too long for a file system is shortened.
std::string with_suffix(const std::string& path, std::string_view suffix);

/// The names in a folder, up to a thousand, so that filling a folder does not take quadratic time.
std::vector<std::string> first_names_in(const std::string& folder);

/// Removes the temporary files that killed writers of this path have left, but no live writer's.
void remove_leftovers(const std::string& path);

/// Creates or opens a file, and waits for the only lock on it. The lock lasts until the descriptor
/// is closed or the process ends. If it fails, `errno` has the cause.
os::Descriptor open_locked(const std::string& path, os::IfExists if_exists,
                           std::filesystem::perms permissions);

/// Syncs the folder that holds a file. A new name outlasts a power cut only after this.
void sync_folder_of(const std::string& path);

}  // namespace gradcut::formats
