#include <fmt/core.h>

#include "gradcut/gradcut.hpp"
#include "tool/commands.hpp"

namespace tool {

namespace gc = gradcut;

void dump(const std::string& path, const std::string& part) {
  gc::Program program = gc::load(path);
  const bool is_that_half = (part == "forward" && program.part() == gc::Part::forward) ||
                            (part == "backward" && program.part() == gc::Part::backward);
  if (part.empty() || is_that_half) {
    fmt::print("{}", to_string(program));
    return;
  }
  if (program.part() == gc::Part::forward || program.part() == gc::Part::backward) {
    throw gc::Error(fmt::format("{} holds one half of a split, so it has no {} part", path, part));
  }
  if (program.part() == gc::Part::plain) program = gc::append_backward(std::move(program));
  if (part == "joint") {
    fmt::print("{}", to_string(program));
    return;
  }
  const gc::Split halves = gc::split(program);
  fmt::print("{}\nbackward receives\n{}",
             to_string(part == "forward" ? halves.forward : halves.backward),
             to_string(halves.crossing));
}

}  // namespace tool
