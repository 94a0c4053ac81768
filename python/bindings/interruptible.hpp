// Long work that lets Python's other threads run, and that Ctrl-C ends.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>

#include "gradcut/cancel.hpp"

namespace bindings {

/// Releases the GIL while it lives, and now and then takes it to run Python's signal handlers.
class Interruptible {
  using Clock = std::chrono::steady_clock;

  bool run_handlers() {
    if (Clock::now() - last_ < std::chrono::milliseconds(100)) return false;
    const nanobind::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    last_ = Clock::now();
    return false;
  }

  Clock::time_point last_ = Clock::now();
  nanobind::gil_scoped_release released_;
  gradcut::CancelScope scope_{[this] { return run_handlers(); }};
};

}  // namespace bindings
