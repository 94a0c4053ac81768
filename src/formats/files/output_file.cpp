#include "formats/files/output_file.hpp"

#include <cerrno>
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

/// Follows the links at the end of a path, also to a file that is missing, but not past a
/// descriptor.
fs::path followed(const std::string& path) {
  constexpr int most_links = 40;  // as in Linux
  std::error_code error;
  fs::path end = fs::absolute(path, error);
  for (int links = 0; links < most_links && !os::descriptor_at(end); ++links) {
    const fs::path next = fs::read_symlink(end, error);
    if (error) break;
    end = end.parent_path() / next;
  }
  return end;
}

os::Descriptor open_stream(const std::string& path) {
  const std::optional<int> own = os::descriptor_at(followed(path));
  if (!own) return os::open_device_to_write(path);
  // A duplicate shares the position, so output that is redirected to a file stays in order.
  static_cast<void>(std::fflush(stdout));
  return os::duplicate(*own);
}

/// Removes a temporary file that nobody has locked. A writer holds the lock until its process ends.
bool remove_if_abandoned(const std::string& path) {
  const os::Descriptor file = os::open_to_lock(path);
  return file && os::try_lock(file.get()) && os::is_at(file.get(), path) && os::remove_file(path);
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

os::Descriptor open_locked(const std::string& path, os::IfExists if_exists, fs::perms permissions) {
  for (;;) {
    os::Descriptor file = os::create(path, if_exists, permissions);
    if (!file) return file;
    os::lock(file.get());
    // Whoever held the lock before may have removed the file.
    if (os::is_at(file.get(), path)) return file;
  }
}

void sync_folder_of(const std::string& path) {
  // Not every folder can be opened.
  if (const os::Descriptor folder = os::open_to_read(fs::path(path).parent_path()))
    os::sync(folder.get());
}

OutputFile::OutputFile(std::string path, const std::string& like)
    : path_(std::move(path)), target_(followed(path_)) {
  detail::check_writable(path_);
  os::Descriptor file;
  if (detail::is_stream(path_)) {
    file = open_stream(path_);
  } else {
    remove_leftovers(target_);
    const std::string& model = os::status_of(target_) ? target_ : like;
    if (const std::optional<os::FileStatus> old = os::status_of(model); old && old->is_regular) {
      file = create_temporary(old->permissions & (fs::perms::owner_read | fs::perms::owner_write));
      os::copy_permissions(model, *old, file.get());
    } else {
      file = create_temporary(os::default_permissions);
    }
  }
  if (file) file_.reset(os::to_stream(file));
  if (file_ == nullptr) refuse();
}

os::Descriptor OutputFile::create_temporary(fs::perms permissions) {
  // The first free number is taken, so a killed writer's file is found in a folder of any size.
  for (int number = 0;;) {
    temporary_ = with_suffix(target_, fmt::format(".{}{}", number, temporary_suffix));
    if (os::Descriptor file = open_locked(temporary_, os::IfExists::fail, permissions)) return file;
    if (errno != EEXIST) refuse();
    if (!remove_if_abandoned(temporary_)) ++number;
  }
}

OutputFile::~OutputFile() {
  if (!temporary_.empty() && os::is_at(descriptor(), temporary_)) os::remove_file(temporary_);
}

void OutputFile::refuse() const { fail("cannot write {}: {}", path_, os::last_error()); }

void OutputFile::write(std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1) refuse();
}

void OutputFile::finish() {
  if (std::fflush(file_.get()) != 0 || (!temporary_.empty() && !os::sync(descriptor()))) refuse();
}

void OutputFile::commit() {
  finish();
  if (!temporary_.empty()) {
    if (!os::is_at(descriptor(), temporary_))
      fail("cannot write {}: its temporary file {} has been removed", path_, temporary_);
    if (!os::rename_file(temporary_, target_)) refuse();
    temporary_.clear();
    sync_folder_of(target_);
  }
  if (std::fclose(file_.release()) != 0) refuse();
}

os::FileStatus OutputFile::status() const {
  const std::optional<os::FileStatus> status = os::status_of(descriptor());
  if (!status) refuse();
  return *status;
}

}  // namespace formats

std::string detail::real_path(const std::string& path) {
  const std::filesystem::path end = formats::followed(path);
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::weakly_canonical(end.parent_path(), error);
  return error ? end : folder / end.filename();
}

bool detail::is_stream(const std::string& path) {
  const std::optional<os::FileStatus> status = os::status_of(path);
  if (!status || status->is_folder) return false;
  return !status->is_regular || os::descriptor_at(formats::followed(path));
}

void detail::check_writable(const std::string& path) {
  if (is_stream(path)) return;
  using std::filesystem::perms;
  if (const std::optional<os::FileStatus> status = os::status_of(path)) {
    if (status->is_folder) fail("cannot write {}: it is a folder", path);
    // The mode is checked too, since the superuser may write to anything.
    if (!status->has_any(perms::owner_write | perms::group_write | perms::others_write) ||
        !os::may_write(path))
      fail("cannot write {}: the file is read-only", path);
  } else if (errno != ENOENT) {
    fail("cannot write {}: {}", path, os::last_error());
  }
  if (const std::string folder = formats::followed(path).parent_path();
      !os::may_create_files_in(folder))
    fail("cannot write {}: its folder is missing or read-only: {}: {}", path, folder,
         os::last_error());
}

}  // namespace gradcut
