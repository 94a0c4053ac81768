// The CUDA graphs of one half of one scope. A graph holds addresses, so there is one for each set
// of places that state and results have had. Inputs are copied to places that stay.
#pragma once

#include <list>

#include "runtime/interpreter.hpp"

namespace gradcut::runtime {

/// Launches the steps one by one, with no recording.
void interpret_on_queue(Frame& frame, Half half);

class Recordings {
 public:
  explicit Recordings(Half half) : half_(half) {}

  /// Replays the half, or records it first, or where that would not pay, interprets it.
  void run(Frame& frame);
  /// The one for the places that are bound now.
  Recording& find_or_record(Frame& frame);

  std::size_t captures = 0;
  std::size_t replays = 0;

 private:
  Recording* find(const Frame& frame);

  Half half_;
  /// The most recently used first.
  std::list<std::pair<std::vector<std::byte*>, std::unique_ptr<Recording>>> recordings_;
  std::vector<std::byte*> places_;
  std::size_t runs_ = 0;
  std::size_t failures_ = 0;
};

}  // namespace gradcut::runtime
