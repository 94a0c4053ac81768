// A tape that Python's threads may share.
#pragma once

#include <nanobind/stl/unique_ptr.h>

#include <mutex>

#include "common.hpp"
#include "interruptible.hpp"

namespace bindings {

class SharedTape {
 public:
  explicit SharedTape(gc::Tape tape) : tape_(std::move(tape)) {}
  SharedTape(const SharedTape&) = delete;
  SharedTape& operator=(const SharedTape&) = delete;
  ~SharedTape() {
    const nb::gil_scoped_release released;
    tape_ = {};
  }

  gc::Results backward(const gc::Arguments& seeds, bool retain) {
    const Interruptible running;
    const std::scoped_lock lock(mutex_);
    return tape_.backward(seeds, retain ? gc::Retain::yes : gc::Retain::no);
  }

 private:
  gc::Tape tape_;
  std::mutex mutex_;
};

}  // namespace bindings
