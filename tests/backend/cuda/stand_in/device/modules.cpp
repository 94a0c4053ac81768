// The stand-in for libcuda: modules and launches. It also loads what the real NVRTC made, but
// cannot run that.

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <list>

#include "backend/cuda/stand_in/device/machine.hpp"
#include "backend/cuda/stand_in/device/threads.hpp"
#include "backend/cuda/stand_in/image.hpp"

using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUfunc_st {
  CUcontext context;
  std::weak_ptr<void> library;
  void (*run)(const std::uint64_t* arguments);
  std::string kinds;
};

struct CUmod_st {
  CUcontext context;
  std::shared_ptr<void> library = {};
  /// The real NVRTC's.
  std::string image = {};
  std::list<CUfunc_st> functions = {};
};

namespace {

std::shared_ptr<void> load_library(const char* sized) {
  std::uint64_t size = 0;
  std::memcpy(&size, sized, sizeof(size));
  const int file = memfd_create("kernels", MFD_CLOEXEC);
  // The loader knows a library by its path, and descriptors are reused, so each path is spelt anew.
  static std::size_t loads = 0;
  std::string path = "/proc/self/fd/";
  for (std::size_t bits = ++loads; bits != 0; bits /= 2) path += bits % 2 == 0 ? "./" : ".//";
  const bool is_written = write(file, sized + sizeof(size), size) == static_cast<ssize_t>(size);
  void* const library =
      is_written ? dlopen((path + std::to_string(file)).c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  close(file);
  if (library == nullptr) refuse(CUDA_ERROR_INVALID_IMAGE, "cannot load the host code");
  *static_cast<ThreadLink**>(dlsym(library, "thread_link")) = &thread_link();
  return {library, dlclose};
}

std::string real_image(const char* bytes) {
  if (std::strncmp(bytes, ELFMAG, SELFMAG) != 0) return bytes;  // PTX
  Elf64_Ehdr header;
  std::memcpy(&header, bytes, sizeof(header));
  if (header.e_machine != EM_CUDA) refuse(CUDA_ERROR_INVALID_IMAGE, "the image is not for a GPU");
  return {bytes, header.e_shoff};
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return serve([&] {
    refuse_in_capture("loading a module");
    const auto* const bytes = static_cast<const char*>(image);
    CUmod_st loaded{current_context()};
    if (std::strncmp(bytes, image_mark.data(), image_mark.size()) == 0) {
      loaded.library = load_library(bytes + image_mark.size());
    } else {
      loaded.image = real_image(bytes);
    }
    *module = new CUmod_st(std::move(loaded));
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return serve([&] {
    if (current_context() != module->context)
      refuse(CUDA_ERROR_INVALID_CONTEXT, "the module is of another context");
    delete module;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return serve([&] {
    const auto find = [&](const char* suffix) {
      return module->library == nullptr
                 ? nullptr
                 : dlsym(module->library.get(), (name + std::string(suffix)).c_str());
    };
    const auto* const kinds = static_cast<const char*>(find("_kinds"));
    if (kinds == nullptr && module->image.find(name) == std::string::npos)
      refuse(CUDA_ERROR_NOT_FOUND, std::string("there is no kernel ") + name);
    *function = &module->functions.emplace_back(CUfunc_st{
        current_context(), module->library,
        reinterpret_cast<decltype(CUfunc_st::run)>(find("_run")), kinds == nullptr ? "" : kinds});
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return serve([&] {
    const auto is_within = [](std::uint64_t count, std::uint64_t most) {
      return count >= 1 && count <= most;
    };
    if (!is_within(grid_x, INT32_MAX) || !is_within(grid_y, 65535) || !is_within(grid_z, 65535) ||
        !is_within(std::uint64_t{block_x} * block_y * block_z, 1024) || shared_bytes > 48 << 10 ||
        function->kinds.size() > 4096 / 8) {
      refuse(CUDA_ERROR_INVALID_VALUE, "a launch is empty or too large");
    }
    if (function->run == nullptr || extra != nullptr || block_y * block_z != 1)
      refuse(CUDA_ERROR_NOT_SUPPORTED, "the stand-in cannot run this launch");
    if (function->context != current_context())
      refuse(CUDA_ERROR_INVALID_HANDLE, "the kernel is of another context");
    std::vector<std::uint64_t> arguments(function->kinds.size());
    for (std::size_t i = 0; i < arguments.size(); ++i)
      std::memcpy(&arguments[i], parameters[i], sizeof(std::uint64_t));
    const auto translated = [kernel = *function, arguments] {
      if (kernel.library.expired())
        refuse(CUDA_ERROR_LAUNCH_FAILED, "a module was unloaded before its kernel ran");
      std::vector<std::uint64_t> own = arguments;
      for (std::size_t i = 0; i < own.size(); ++i) {
        if (kernel.kinds[i] == 'p')
          own[i] = reinterpret_cast<std::uint64_t>(translate(own[i], 0, kernel.context));
      }
      return own;
    };
    translated();
    stream_of(stream)->add([=, run = function->run] {
      const std::vector<std::uint64_t> own = translated();
      run_grid({grid_x, grid_y, grid_z}, block_x, [&] { run(own.data()); });
    });
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
