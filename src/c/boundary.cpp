#include "c/boundary.hpp"

#include <cstdio>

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

}  // namespace gradcut::c

const char* gradcut_version() { return GRADCUT_VERSION; }
const char* gradcut_last_error() { return gradcut::c::last_error.data(); }

void gradcut_cancel_when(int32_t (*is_cancelled)(void* context), void* context) {
  gradcut::c::cancelling = {is_cancelled, context};
}
