// Private copies of files, for readers that keep the bytes while the file may change.
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>

#include <cstdlib>
#include <filesystem>

#include "base/memory.hpp"
#include "formats/files/files.hpp"
#include "formats/mapping.hpp"
#include "gradcut/detail/files.hpp"

namespace gradcut::formats {
namespace {

/// The file has no name, so nothing is left of it however the process ends.
Descriptor unnamed_file_in(const std::string& folder) {
  return Descriptor(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
}

/// Some file systems, such as XFS and Btrfs, let a copy share the file's blocks, which is free.
Descriptor reflink_of(const InputFile& file) {
  Descriptor copy =
      unnamed_file_in(std::filesystem::path(detail::real_path(file.path())).parent_path());
  if (!copy || ioctl(copy.get(), FICLONE, file.descriptor()) != 0) return Descriptor();
  return copy;
}

Descriptor temporary_copy_of(const InputFile& file) {
  // /tmp is often held in memory, and /var/tmp is on a disk.
  const char* const chosen = std::getenv("TMPDIR");
  Descriptor copy = unnamed_file_in(chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp");
  // The copy takes at most a quarter of the free room, since a job's results may need the rest.
  struct statvfs disk{};
  if (!copy || fstatvfs(copy.get(), &disk) != 0 || disk.f_bavail / 4 * disk.f_frsize < file.size())
    return Descriptor();
  const auto size = static_cast<off_t>(file.size());
  for (off_t done = 0; done < size;) {
    if (sendfile(copy.get(), file.descriptor(), &done, static_cast<std::size_t>(size - done)) <= 0)
      return Descriptor();
  }
  return copy;
}

/// Null if no temporary file can be had.
std::shared_ptr<const char> copy_on_disk(const InputFile& file) {
  // Writing past the process's limit on the size of files would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < file.size())
    return nullptr;
  Descriptor copy = reflink_of(file);
  if (!copy) copy = temporary_copy_of(file);
  if (!copy) return nullptr;
  file.require_unchanged();
  void* const memory = mmap(nullptr, file.size(), PROT_READ, MAP_PRIVATE, copy.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<const char*>(memory),
          [memory, size = file.size()](const char* /*first*/) { munmap(memory, size); }};
}

}  // namespace

std::shared_ptr<const char> InputFile::snapshot() const {
  if (size() >= least_mapped_bytes) {
    if (std::shared_ptr<const char> copy = copy_on_disk(*this)) return copy;
  }
  const std::shared_ptr<std::byte> memory = allocate(size());
  read(0, size(), memory.get());
  return {memory, reinterpret_cast<const char*>(memory.get())};
}

}  // namespace gradcut::formats
