// Zip archives, as far as .npz needs them: stored or deflated entries, with the 64-bit extensions.
#pragma once

#include <cstdint>
#include <functional>

#include "formats/files/files.hpp"

namespace gradcut::formats {

/// Calls `visit` with each entry, inflated and checked against its CRC-32. The archive may be a
/// mapped file.
void for_each_zip_entry(std::string_view archive,
                        const std::function<void(std::string name, std::string_view bytes)>& visit);

class ZipWriter {
 public:
  ZipWriter(std::string path, bool deflates) : file_(std::move(path)), deflates_(deflates) {}
  void add(const std::string& name, std::string_view bytes);
  void commit();

 private:
  OutputFile file_;
  bool deflates_;
  std::string directory_;
  std::uint64_t entries_ = 0;
  std::uint64_t offset_ = 0;
};

}  // namespace gradcut::formats
