#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "base/queue.hpp"

namespace gradcut {

Device::Device(std::string_view name) {
  if (name == "cpu") return;
  kind_ = name == "reference" ? Kind::reference : Kind::cuda;
  if (name == "reference" || name == "cuda") return;
  constexpr std::string_view prefix = "cuda:";
  if (name.starts_with(prefix)) {
    const auto [end, error] =
        std::from_chars(name.data() + prefix.size(), name.data() + name.size(), index_);
    if (error == std::errc() && end == name.data() + name.size()) return;
  }
  fail("unknown device {}; the devices are cpu, reference, cuda and cuda:N", printable(name));
}

std::string to_string(Device device) {
  if (is_gpu(device)) return fmt::format("cuda:{}", device.index());
  return device.kind() == Device::Kind::cpu ? "cpu" : "reference";
}

Device default_device() try {
  const char* const name = std::getenv("GRADCUT_DEVICE");
  return name == nullptr || *name == '\0' ? Device() : Device(name);
} catch (const Error& error) {
  fail("GRADCUT_DEVICE: {}", error.what());
}

void synchronise(Device device) {
  if (is_gpu(device)) default_queue(device)->synchronise();
}

std::shared_ptr<std::byte> allocate_on(Queue* queue, std::size_t bytes) {
  return queue == nullptr ? std::shared_ptr<std::byte>(allocate(bytes)) : queue->allocate(bytes);
}

void copy_bytes(Queue* queue, std::byte* to, const std::byte* from, std::size_t bytes) {
  if (queue == nullptr) {
    std::copy_n(from, bytes, to);
    return;
  }
  const Sizes sizes{static_cast<std::int64_t>(bytes)};
  queue->copy({const_cast<std::byte*>(from), u8, sizes, {1}}, {to, u8, sizes, {1}});
}

}  // namespace gradcut
