#include "c/boundary.hpp"

#include <cstdio>

#include "base/fail.hpp"
#include "base/storage.hpp"
#include "gradcut/error.hpp"

namespace gradcut::c {
namespace {

/// The buffer has a fixed size, so that running out of memory can be reported.
thread_local std::array<char, 4096> last_error{};

thread_local struct {
  std::int32_t (*is_cancelled)(void*) = nullptr;
  void* context = nullptr;
} cancelling;

gradcut_status note(gradcut_status status, const char* message) {
  static_cast<void>(std::snprintf(last_error.data(), last_error.size(), "%s", message));
  return status;
}

}  // namespace

gradcut_status current_status() noexcept {
  try {
    throw;
  } catch (const BadArgument& error) {
    return note(GRADCUT_BAD_ARGUMENT, error.what());
  } catch (const Error& error) {
    const bool is_memory =
        std::string_view(error.what()).find("out of memory:") != std::string_view::npos;
    return note(is_memory ? GRADCUT_OUT_OF_MEMORY : GRADCUT_BAD_INPUT, error.what());
  } catch (const Cancelled& error) {
    return note(GRADCUT_CANCELLED, error.what());
  } catch (const std::bad_alloc&) {
    return note(GRADCUT_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return note(GRADCUT_INTERNAL_ERROR, error.what());
  } catch (...) {
    return note(GRADCUT_INTERNAL_ERROR, "an unknown exception");
  }
}

std::optional<CancelScope> cancel_scope() {
  if (cancelling.is_cancelled == nullptr) return std::nullopt;
  return std::optional<CancelScope>(
      std::in_place, [own = cancelling] { return own.is_cancelled(own.context) != 0; });
}

std::vector<Tensor> tensors_of(const gradcut_tensor* const* tensors, std::size_t count) {
  if (count > 0) given(tensors, "the list of tensors");
  std::vector<Tensor> all;
  all.reserve(count);
  for (const gradcut_tensor* handle : std::span(tensors, count))
    all.push_back(handle == nullptr ? Tensor() : handle->tensor);
  return all;
}

std::unique_ptr<gradcut_results> handle_of(Results results) {
  auto handle = std::make_unique<gradcut_results>();
  for (const Tensor& tensor : results) handle->tensors.push_back({tensor});
  handle->results = std::move(results);
  return handle;
}

Destinations::Destinations(gradcut_tensor* const* tensors, std::size_t count, const char* kind)
    : tensors_(count > 0 ? given(tensors, "the list of results") : tensors, count), kind_(kind) {}

void Destinations::require_count(std::size_t count) const {
  if (tensors_.size() == count) return;
  throw BadArgument(fmt::format("the model has {}, but there is room for {}", counted(count, kind_),
                                tensors_.size()));
}

void Destinations::require_sizes(std::size_t index, const Sizes& sizes) const {
  if (tensors_[index] == nullptr || tensors_[index]->tensor.sizes() == sizes) return;
  fail("{} {} has the sizes {}, so it cannot fill {}", kind_, index, to_string(sizes),
       type_text(tensors_[index]->tensor));
}

void Destinations::require_room(const std::vector<Sizes>& sizes) const {
  require_count(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) require_sizes(i, sizes[i]);
}

void Destinations::fill(const Results& results) const {
  require_count(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].defined()) require_sizes(i, results[i].sizes());
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (tensors_[i] == nullptr) continue;
    Tensor& own = tensors_[i]->tensor;
    own.copy_from(results[i].defined() ? results[i] : hollow(own.dtype(), own.sizes(), {}));
  }
}

}  // namespace gradcut::c

const char* gradcut_version() { return GRADCUT_VERSION; }
const char* gradcut_last_error() { return gradcut::c::last_error.data(); }

void gradcut_cancel_when(int32_t (*is_cancelled)(void* context), void* context) {
  gradcut::c::cancelling = {is_cancelled, context};
}
