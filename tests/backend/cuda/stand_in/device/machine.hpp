// The GPUs that the stand-in pretends to have. It is stricter than the real ones: the host cannot
// read through a device address, new memory is NaN, and work is done as late as the rules allow, so
// that a missing wait gives wrong numbers.
#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): the driver's own names
struct CUctx_st {
  int device;
};

struct CUgraph_st {
  std::vector<std::function<void()>> work;
};

struct CUstream_st {
  explicit CUstream_st(CUcontext owner) : context(owner) {}

  /// Into the capture, if there is one.
  void add(std::function<void()> work);
  /// Does all that it had been given when it had been given so many.
  void run_until(std::uint64_t count);

  CUcontext context;
  std::deque<std::function<void()>> waiting;
  std::uint64_t given = 0;
  std::unique_ptr<CUgraph_st> capture;
  bool capture_is_spoilt = false;
};
// NOLINTEND(readability-identifier-naming)

namespace stand_in {

/// Ends the call of the driver. Unless a test takes the count of these, the process then fails at
/// its end.
[[noreturn]] void refuse(CUresult result, const std::string& reason);
/// Runs the body of a call, one thread at a time.
CUresult serve(const std::function<void()>& body);

std::vector<CUcontext>& context_stack();
/// These refuse what is not of the current context, or if there is none.
CUcontext current_context();
std::shared_ptr<CUstream_st> stream_of(CUstream stream);
CUstream add_stream();
void remove_stream(CUstream stream);
void run_all_streams();
/// For a call that is not allowed while this thread captures.
void refuse_in_capture(const char* what);
CUstream& capturing_stream();

/// From the environment, as GRADCUT_STAND_IN_<name>.
std::size_t setting(const std::string& name, std::size_t otherwise);

std::size_t free_bytes();
/// 0 if there is not enough.
CUdeviceptr allocate(std::size_t bytes);
void release(CUdeviceptr address);
/// Where the host keeps so many bytes of a context's memory.
char* translate(CUdeviceptr address, std::size_t bytes, CUcontext context);

}  // namespace stand_in
