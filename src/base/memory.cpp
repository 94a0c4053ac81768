#include "base/memory.hpp"

#include <new>

#include "base/fail.hpp"

namespace gradcut {

void FreeAligned::operator()(std::byte* memory) const {
  ::operator delete(memory, std::align_val_t{alignment});
}

Memory allocate(std::size_t bytes) {
  void* memory = ::operator new(bytes, std::align_val_t{alignment}, std::nothrow);
  if (memory == nullptr) fail("out of memory: cannot allocate {} bytes", bytes);
  return Memory(static_cast<std::byte*>(memory));
}

}  // namespace gradcut
