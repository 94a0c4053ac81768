// One GPU, through its primary context, which the CUDA runtime and other libraries share.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backend/cuda/api.hpp"
#include "gradcut/tensor.hpp"

namespace gradcut::backend::cuda {

class Gpu {
 public:
  /// It lives as long as the process.
  static Gpu& of(Device device);

  /// Every call of the driver is made while one lives. It makes the context current and leaves the
  /// thread's own as it was. It also keeps other threads out, of a capture above all.
  class Use {
   public:
    explicit Use(Gpu& gpu);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    Gpu& gpu_;
    std::scoped_lock<std::recursive_mutex> lock_;
  };

  /// For a destructor, which can do nothing about a failure. That is lasting, so a later call
  /// reports it.
  template <class Release>
  void quietly(const Release& release) noexcept {
    try {
      const Use use(*this);
      release();
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  }

  /// Takes charge of a handle of the driver's.
  template <class T, class Destroy>
  std::shared_ptr<T> own(T* handle, Destroy destroy) {
    return {handle, [this, destroy](T* owned) { quietly([&] { destroy(owned); }); }};
  }

  /// Throws an error with the sizes if there is not enough. Freeing it does not wait.
  std::shared_ptr<std::byte> allocate(std::size_t bytes);
  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes);
  std::shared_ptr<CUstream_st> make_stream();
  std::shared_ptr<CUevent_st> make_event();
  /// Destroying a handle would wait for the whole GPU, so it comes back for the next stream.
  std::shared_ptr<cublasContext> lend_blas();

  const Device device;
  /// As in 90 for sm_90.
  int architecture = 0;
  std::recursive_mutex call_mutex;

 private:
  explicit Gpu(Device which);

  CUcontext context_ = nullptr;
  std::recursive_mutex mutex_;
  int uses_ = 0;
  std::vector<cublasHandle_t> idle_blas_;
};

}  // namespace gradcut::backend::cuda
