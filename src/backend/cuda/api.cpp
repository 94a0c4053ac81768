#include "backend/cuda/api.hpp"

#include <cstdlib>
#include <filesystem>

#include "base/fail.hpp"
#include "base/os/process.hpp"

namespace gradcut::backend::cuda {
namespace {

constexpr int oldest_major = 12;
constexpr int newest_major = 13;

int major_version(const Driver& loaded) {
  int version = 0;
  return loaded.cuDriverGetVersion(&version) == CUDA_SUCCESS ? version / 1000 : 0;
}

std::string cause_of(const Driver& loaded, CUresult result) {
  const char* text = nullptr;
  const bool is_known = loaded.cuGetErrorString(result, &text) == CUDA_SUCCESS && text != nullptr;
  return fmt::format("{} (CUDA error {})", is_known ? text : "no description",
                     static_cast<int>(result));
}

Driver load_driver() {
  Driver loaded{Library("NVIDIA's driver", {"libcuda.so.1"})};
  const CUresult result = loaded.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE) fail("NVIDIA's driver is there, but finds no GPU");
  if (result == CUDA_ERROR_STUB_LIBRARY)
    fail("NVIDIA's driver is missing: libcuda.so.1 is only the toolkit's stub");
  if (result != CUDA_SUCCESS) fail("NVIDIA's driver does not start: {}", cause_of(loaded, result));
  if (const int major = major_version(loaded); major < oldest_major)
    fail("NVIDIA's driver is for CUDA {}, but {} or later is needed", major, oldest_major);
  return loaded;
}

/// The files to try for a library: on the loader's path, and then in the toolkit's folders.
/// Versions newer than the driver cannot be used, and are left out.
std::vector<std::string> toolkit_files(const std::string& stem) {
  std::vector<std::string> folders{""};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = std::getenv(variable); root != nullptr && *root != '\0')
      folders.push_back(std::string(root) + "/lib64/");
  }
  folders.emplace_back("/usr/local/cuda/lib64/");
  std::vector<std::string> files;
  for (const std::string& folder : folders) {
    for (int major = std::min(major_version(driver()), newest_major); major >= oldest_major;
         --major)
      files.push_back(fmt::format("{}{}.so.{}", folder, stem, major));
  }
  return files;
}

Nvrtc load_nvrtc() {
  Nvrtc loaded{Library("NVRTC, of the CUDA toolkit,", toolkit_files("libnvrtc"))};
  // NVRTC opens a second library by its bare name, which fails where the loader does not know the
  // folder.
  int major = 0;
  int minor = 0;
  std::filesystem::path path = os::library_path_of(reinterpret_cast<void*>(loaded.nvrtcVersion));
  if (loaded.nvrtcVersion(&major, &minor) == NVRTC_SUCCESS && !path.empty()) {
    path.replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    os::load_library(path, os::Symbols::local);
  }
  return loaded;
}

}  // namespace

Library::Library(std::string what, const std::vector<std::string>& files) : what_(std::move(what)) {
  std::string cause;
  for (const std::string& file : files) {
    handle_ = os::load_library(file, os::Symbols::local);
    if (handle_ != nullptr) return;
    if (std::string error = os::take_loader_error(); cause.empty()) cause = std::move(error);
  }
  fail("{} is missing: {}", what_, cause);
}

void* Library::address_of(const char* symbol) const {
  void* const address = os::find_symbol(handle_, symbol);
  if (address == nullptr) fail("{} is too old: it has no {}", what_, symbol);
  return address;
}

// The tables are never destroyed, since a tensor may be freed while the process ends.
const Driver& driver() {
  static const Driver* const loaded = new Driver(load_driver());
  return *loaded;
}

const Nvrtc& nvrtc() {
  static const Nvrtc* const loaded = new Nvrtc(load_nvrtc());
  return *loaded;
}

const Cublas& cublas() {
  static const Cublas* const loaded =
      new Cublas{Library("cuBLAS, of the CUDA toolkit,", toolkit_files("libcublas"))};
  return *loaded;
}

void check(CUresult result, const char* what) {
  if (result != CUDA_SUCCESS) fail("cannot {}: {}", what, cause_of(driver(), result));
}

void check(nvrtcResult result, const char* what) {
  if (result != NVRTC_SUCCESS) fail("cannot {}: {}", what, nvrtc().nvrtcGetErrorString(result));
}

void check(cublasStatus_t result, const char* what) {
  if (result != CUBLAS_STATUS_SUCCESS)
    fail("cannot {}: {} (cuBLAS)", what, cublas().cublasGetStatusString(result));
}

}  // namespace gradcut::backend::cuda
