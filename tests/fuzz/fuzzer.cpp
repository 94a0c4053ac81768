// libFuzzer's entry points, for the target that GRADCUT_FUZZ names.
#include <algorithm>
#include <cstdlib>

#include "fuzz/mutations.hpp"
#include "fuzz/targets.hpp"

namespace {

std::string_view target() {
  static const char* const name = std::getenv("GRADCUT_FUZZ");
  return name == nullptr ? "run" : name;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t most);

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  fuzz::feed(target(), {data, size});
  return 0;
}

std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most, unsigned seed) {
  if (seed % 3 == 0) return LLVMFuzzerMutate(data, size, most);
  return fuzz::mutated(target(), {data, size}, seed).copy(data, most);
}
}
// NOLINTEND(readability-identifier-naming)
