#include "backend/cuda/stand_in/device/machine.hpp"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <mutex>
#include <utility>

namespace stand_in {
namespace {

struct Refusal {
  CUresult result;
};

/// It makes an address one that the processor faults on.
constexpr CUdeviceptr device_bit = CUdeviceptr{1} << 62;
constexpr std::size_t guard_bytes = 256;

struct Allocation {
  std::unique_ptr<char, decltype(&std::free)> memory;
  std::size_t bytes;
  CUcontext context;
};

struct Machine {
  std::recursive_mutex mutex;
  std::map<CUdeviceptr, Allocation> allocations;
  std::size_t used_bytes = 0;
  std::map<CUstream, std::shared_ptr<CUstream_st>> streams;
  std::map<CUcontext, std::shared_ptr<CUstream_st>> default_streams;
  int refusals = 0;
};

Machine& machine() {
  static auto* const only = new Machine();
  return *only;
}

/// The product cannot report an error of a destructor, but a test must fail for it.
[[gnu::destructor]] void fail_if_refused() {
  if (machine().refusals > 0) std::_Exit(70);
}

}  // namespace

void refuse(CUresult result, const std::string& reason) {
  std::cerr << "stand-in: " << reason << '\n';
  ++machine().refusals;
  throw Refusal{result};
}

CUresult serve(const std::function<void()>& body) {
  const std::scoped_lock lock(machine().mutex);
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
}

std::vector<CUcontext>& context_stack() {
  // It is never destroyed, since a tensor may be freed while the process ends.
  thread_local auto* const stack = new std::vector<CUcontext>();
  return *stack;
}

CUcontext current_context() {
  if (context_stack().empty()) refuse(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  return context_stack().back();
}

std::shared_ptr<CUstream_st> stream_of(CUstream stream) {
  CUcontext context = current_context();
  if (stream == nullptr || stream == CU_STREAM_LEGACY)
    return machine()
        .default_streams.try_emplace(context, std::make_shared<CUstream_st>(context))
        .first->second;
  if (!machine().streams.contains(stream) || stream->context != context)
    refuse(CUDA_ERROR_INVALID_HANDLE, "the stream is not one of the current context");
  return machine().streams[stream];
}

CUstream add_stream() {
  const auto stream = std::make_shared<CUstream_st>(current_context());
  return machine().streams.emplace(stream.get(), stream).first->first;
}

void remove_stream(CUstream stream) {
  stream_of(stream)->run_until(UINT64_MAX);
  machine().streams.erase(stream);
}

void run_all_streams() {
  stream_of(nullptr)->run_until(UINT64_MAX);
  for (const auto& entry : machine().streams) {
    if (entry.second->context == current_context()) entry.second->run_until(UINT64_MAX);
  }
}

CUstream& capturing_stream() {
  thread_local CUstream stream = nullptr;
  return stream;
}

void refuse_in_capture(const char* what) {
  if (capturing_stream() == nullptr) return;
  capturing_stream()->capture_is_spoilt = true;
  refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, std::string(what) + " during a capture");
}

std::size_t setting(const std::string& name, std::size_t otherwise) {
  const char* const text = std::getenv(("GRADCUT_STAND_IN_" + name).c_str());
  return text == nullptr ? otherwise : std::stoull(text);
}

std::size_t free_bytes() { return setting("BYTES", std::size_t{4} << 30) - machine().used_bytes; }

CUdeviceptr allocate(std::size_t bytes) {
  constexpr std::size_t most_poisoned = std::size_t{256} << 20;
  CUcontext context = current_context();
  if (bytes > free_bytes()) return 0;
  char* const memory =
      static_cast<char*>(std::aligned_alloc(guard_bytes, (bytes / guard_bytes + 3) * guard_bytes));
  std::fill_n(memory, guard_bytes + std::min(bytes, most_poisoned), '\xFF');
  std::fill_n(memory + guard_bytes + bytes, guard_bytes, '\xFF');
  const CUdeviceptr address = reinterpret_cast<CUdeviceptr>(memory + guard_bytes) | device_bit;
  machine().allocations.emplace(address, Allocation{{memory, std::free}, bytes, context});
  machine().used_bytes += bytes;
  return address;
}

void release(CUdeviceptr address) {
  const auto entry = machine().allocations.extract(address);
  if (!entry || entry.mapped().context != current_context())
    refuse(CUDA_ERROR_INVALID_VALUE, "freeing what was not allocated");
  const auto& [memory, bytes, context] = entry.mapped();
  machine().used_bytes -= bytes;
  for (const char* guard : {memory.get(), memory.get() + guard_bytes + bytes}) {
    if (std::count(guard, guard + guard_bytes, '\xFF') != guard_bytes)
      refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "something wrote beyond an allocation");
  }
}

char* translate(CUdeviceptr address, std::size_t bytes, CUcontext context) {
  auto found = machine().allocations.upper_bound(address);
  const bool is_any_before = found != machine().allocations.begin();
  if (is_any_before) --found;
  if (!is_any_before || address + bytes > found->first + found->second.bytes ||
      found->second.context != context) {
    refuse(CUDA_ERROR_ILLEGAL_ADDRESS,
           "an address is the host's, another GPU's, freed, or beyond its allocation");
  }
  return found->second.memory.get() + guard_bytes + (address - found->first);
}

}  // namespace stand_in

void CUstream_st::add(std::function<void()> work) {
  constexpr std::size_t longest_queue = 4096;
  if (capture != nullptr) {
    capture->work.push_back(std::move(work));
    return;
  }
  waiting.push_back(std::move(work));
  if (++given > longest_queue) run_until(given - longest_queue);
}

void CUstream_st::run_until(std::uint64_t count) {
  while (!waiting.empty() && given - waiting.size() < count) {
    const std::function<void()> work = std::move(waiting.front());
    waiting.pop_front();
    work();
  }
}

/// For the tests of the stand-in itself.
extern "C" int take_refusals() { return std::exchange(stand_in::machine().refusals, 0); }
