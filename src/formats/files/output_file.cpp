#include "formats/files/output_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/xattr.h>

#include <charconv>
#include <filesystem>
#include <functional>
#include <optional>

#include "base/fail.hpp"
#include "gradcut/detail/files.hpp"

namespace gradcut {
namespace formats {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view temporary_suffix = ".partial";

/// The number of the process's own descriptor that a path such as `/dev/fd/1` stands for.
std::optional<int> descriptor_at(const fs::path& path) {
  const std::string name = path.filename();
  const char* const end = name.data() + name.size();
  int number = 0;
  if (const auto read = std::from_chars(name.data(), end, number);
      read.ec != std::errc() || read.ptr != end)
    return std::nullopt;
  std::error_code error;
  const fs::path descriptors = fs::canonical("/proc/self/fd", error);
  if (error || fs::canonical(path.parent_path(), error) != descriptors) return std::nullopt;
  return number;
}

/// Follows the links at the end of a path, also to a file that is missing, but not past a
/// descriptor.
fs::path followed(const std::string& path) {
  constexpr int most_links = 40;  // as in Linux
  std::error_code error;
  fs::path end = fs::absolute(path, error);
  for (int links = 0; links < most_links && !descriptor_at(end); ++links) {
    const fs::path next = fs::read_symlink(end, error);
    if (error) break;
    end = end.parent_path() / next;
  }
  return end;
}

Descriptor open_stream(const std::string& path) {
  const std::optional<int> own = descriptor_at(followed(path));
  if (!own) return Descriptor(open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
  // A duplicate shares the position, so output that is redirected to a file stays in order.
  static_cast<void>(std::fflush(stdout));
  return Descriptor(fcntl(*own, F_DUPFD_CLOEXEC, 0));
}

/// Gives a new file the owner, the access list and the mode of another, as far as that is allowed.
/// The new file is private so far, so a step that fails leaves it no more open than the other.
void copy_permissions(const std::string& from, const FileStatus& old, int to) {
  constexpr const char* list_name = "system.posix_acl_access";
  mode_t mode = old.st_mode & ALLPERMS;
  if (fchown(to, old.st_uid, static_cast<gid_t>(-1)) != 0) mode &= ~S_ISUID;
  bool is_same_group = fchown(to, static_cast<uid_t>(-1), old.st_gid) == 0;
  fremovexattr(to, list_name);  // the folder may have given it one
  if (const ssize_t size = getxattr(from.c_str(), list_name, nullptr, 0); size > 0) {
    std::string list(static_cast<std::size_t>(size), '\0');
    is_same_group = is_same_group &&
                    getxattr(from.c_str(), list_name, list.data(), list.size()) == size &&
                    fsetxattr(to, list_name, list.data(), list.size(), 0) == 0;
  }
  // Another group gets no more than everyone had.
  if (!is_same_group) mode &= ~(S_ISGID | S_IRWXG) | (mode & S_IRWXO) << 3;
  fchmod(to, mode);
}

/// A writer locks its temporary file, and the lock ends with its process.
bool remove_if_abandoned(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  return file && flock(file.get(), LOCK_EX | LOCK_NB) == 0 && is_at(file.get(), path) &&
         unlink(path.c_str()) == 0;
}

}  // namespace

std::string with_suffix(const std::string& path, std::string_view suffix) {
  constexpr std::size_t longest = 220;  // a name has 255 bytes at most, and the suffix needs some
  const std::string name = fs::path(path).filename();
  if (name.size() <= longest) return path + std::string(suffix);
  return fs::path(path).replace_filename(
      fmt::format("{:x}{}", std::hash<std::string>()(name), suffix));
}

std::vector<std::string> first_names_in(const std::string& folder) {
  constexpr std::size_t most = 1000;
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end;
       !error && entry != end && names.size() < most; entry.increment(error))
    names.push_back(entry->path().filename());
  return names;
}

void remove_leftovers(const std::string& path) {
  const fs::path start = with_suffix(followed(path), ".");
  const std::string prefix = start.filename();
  for (const std::string& name : first_names_in(start.parent_path())) {
    if (!name.starts_with(prefix)) continue;
    const std::size_t end = name.find_first_not_of("0123456789-", prefix.size());
    if (end > prefix.size() && end != std::string::npos && name.substr(end) == temporary_suffix)
      remove_if_abandoned(start.parent_path() / name);
  }
}

Descriptor open_locked(const std::string& path, int flags, mode_t mode) {
  for (;;) {
    Descriptor file(open(path.c_str(), flags | O_CREAT | O_NOFOLLOW | O_CLOEXEC, mode));
    if (!file) return file;
    // A file system without locks refuses, and the work goes on without one.
    while (flock(file.get(), LOCK_EX) != 0 && errno == EINTR) {
    }
    // Whoever held the lock before may have removed the file.
    if (is_at(file.get(), path)) return file;
  }
}

void sync_folder_of(const std::string& path) {
  // Not every folder can be opened.
  if (const Descriptor folder{open(fs::path(path).parent_path().c_str(), O_RDONLY | O_CLOEXEC)})
    fsync(folder.get());
}

OutputFile::OutputFile(std::string path, const std::string& like)
    : path_(std::move(path)), target_(followed(path_)) {
  detail::check_writable(path_);
  Descriptor file;
  if (detail::is_stream(path_)) {
    file = open_stream(path_);
  } else {
    remove_leftovers(target_);
    FileStatus old{};
    const std::string& model = stat(target_.c_str(), &old) == 0 ? target_ : like;
    const bool has_model = stat(model.c_str(), &old) == 0 && S_ISREG(old.st_mode);
    file = create_temporary(has_model ? old.st_mode & (S_IRUSR | S_IWUSR) : DEFFILEMODE);
    if (has_model) copy_permissions(model, old, file.get());
  }
  if (file) file_.reset(fdopen(file.get(), "wb"));
  if (file_ == nullptr) refuse();
  file.release();
}

Descriptor OutputFile::create_temporary(mode_t mode) {
  // The first free number is taken, so a killed writer's file is found in a folder of any size.
  for (int number = 0;;) {
    temporary_ = with_suffix(target_, fmt::format(".{}{}", number, temporary_suffix));
    if (Descriptor file = open_locked(temporary_, O_WRONLY | O_EXCL, mode)) return file;
    if (errno != EEXIST) refuse();
    if (!remove_if_abandoned(temporary_)) ++number;
  }
}

OutputFile::~OutputFile() {
  if (!temporary_.empty() && is_at(fileno(file_.get()), temporary_)) unlink(temporary_.c_str());
}

void OutputFile::refuse() const { fail("cannot write {}: {}", path_, last_cause()); }

void OutputFile::write(std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1) refuse();
}

void OutputFile::finish() {
  if (std::fflush(file_.get()) != 0 || (!temporary_.empty() && fsync(fileno(file_.get())) != 0))
    refuse();
}

void OutputFile::commit() {
  finish();
  if (!temporary_.empty()) {
    if (!is_at(fileno(file_.get()), temporary_))
      fail("cannot write {}: its temporary file {} has been removed", path_, temporary_);
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) refuse();
    temporary_.clear();
    sync_folder_of(target_);
  }
  if (std::fclose(file_.release()) != 0) refuse();
}

FileStatus OutputFile::status() const {
  FileStatus status{};
  if (fstat(fileno(file_.get()), &status) != 0) refuse();
  return status;
}

}  // namespace formats

std::string detail::real_path(const std::string& path) {
  const std::filesystem::path end = formats::followed(path);
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::weakly_canonical(end.parent_path(), error);
  return error ? end : folder / end.filename();
}

bool detail::is_stream(const std::string& path) {
  formats::FileStatus status{};
  if (stat(path.c_str(), &status) != 0 || S_ISDIR(status.st_mode)) return false;
  return !S_ISREG(status.st_mode) || formats::descriptor_at(formats::followed(path));
}

void detail::check_writable(const std::string& path) {
  if (is_stream(path)) return;
  const auto allows = [](const std::string& file, int use) {
    return faccessat(AT_FDCWD, file.c_str(), use, AT_EACCESS) == 0;
  };
  if (formats::FileStatus status{}; stat(path.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode)) fail("cannot write {}: it is a folder", path);
    // The mode is checked too, since the superuser may write to anything.
    if ((status.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0 || !allows(path, W_OK))
      fail("cannot write {}: the file is read-only", path);
  } else if (errno != ENOENT) {
    fail("cannot write {}: {}", path, formats::last_cause());
  }
  if (const std::string folder = formats::followed(path).parent_path();
      !allows(folder, W_OK | X_OK))
    fail("cannot write {}: its folder is missing or read-only: {}: {}", path, folder,
         formats::last_cause());
}

}  // namespace gradcut
