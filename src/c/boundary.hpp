// The handles of the C API, and what keeps exceptions from crossing it.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>

#include "base/float_state.hpp"
#include "gradcut/cancel.hpp"
#include "gradcut/function.hpp"
#include "gradcut/gradcut.h"
#include "gradcut/onnx/convert.hpp"

// NOLINTBEGIN(readability-identifier-naming)
struct gradcut_tensor {
  gradcut::Tensor tensor;
};

struct gradcut_results {
  gradcut::Results results;
  std::vector<gradcut_tensor> tensors;
};

struct gradcut_model {
  gradcut::Program program;
  std::optional<gradcut::onnx::Model> file;
  gradcut::onnx::ImportOptions options;
  /// The name and the type of each of the model's values, in one list for each role.
  std::array<std::vector<std::pair<std::string, std::string>>, 4> values;
  std::string summary;
};

struct gradcut_function {
  /// The function is shared with its optimisers, which may outlive this handle.
  std::shared_ptr<gradcut::Function> function;
  std::vector<gradcut::Sizes> parameter_sizes;
};
// NOLINTEND(readability-identifier-naming)

namespace gradcut::c {

class BadArgument : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// Keeps the message of the exception that is being handled, and gives its status.
gradcut_status current_status() noexcept;

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) throw BadArgument(std::string(name) + " is null");
  return pointer;
}

std::vector<Tensor> tensors_of(const gradcut_tensor* const* tensors, std::size_t count);
std::unique_ptr<gradcut_results> handle_of(Results results);

/// The caller's tensors that a call's results are written to.
class Destinations {
 public:
  /// `kind` is what a message calls a result.
  Destinations(gradcut_tensor* const* tensors, std::size_t count, const char* kind);

  /// Throws unless results of these sizes fit.
  void require_room(const std::vector<Sizes>& sizes) const;
  /// Writes all of the results, or throws and writes none. It allocates nothing.
  void fill(const Results& results) const;

 private:
  void require_count(std::size_t count) const;
  void require_sizes(std::size_t index, const Sizes& sizes) const;

  std::span<gradcut_tensor* const> tensors_;
  const char* kind_;
};

/// A scope that polls the callback that `gradcut_cancel_when` set on this thread, if there is one.
std::optional<CancelScope> cancel_scope();

template <class Action>
gradcut_status guarded(const Action& action) noexcept {
  const DefaultFloatState usual;
  try {
    const std::optional<CancelScope> scope = cancel_scope();
    action();
    return GRADCUT_OK;
  } catch (...) {
    return current_status();
  }
}

/// Hands the caller the `unique_ptr` that `make` returns.
template <class T, class Make>
gradcut_status create(T** result, const Make& make) noexcept {
  return guarded([&] {
    *given(result, "the place for the result") = nullptr;
    *result = make().release();
  });
}

}  // namespace gradcut::c
