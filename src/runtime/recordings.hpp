// The CUDA graphs of one half of one scope. A graph bakes in addresses, so there is one for each
// set of addresses that state and results have had. Inputs are copied to fixed staging buffers.
#pragma once

#include <list>

#include "runtime/interpreter.hpp"

namespace gradcut::runtime {

/// Launches the steps one by one, with no recording.
void interpret_on_queue(Frame& frame, Half half);

class Recordings {
 public:
  explicit Recordings(Half half) : half_(half) {}

  /// Replays the half, recording it first if need be, or interprets it if recording would not pay.
  void run(Frame& frame);
  /// The recording for the addresses that are bound now.
  Recording& find_or_record(Frame& frame);

  std::size_t captures = 0;
  std::size_t replays = 0;

 private:
  Recording* find(const Frame& frame);

  Half half_;
  /// The recordings with their addresses, most recently used first.
  std::list<std::pair<std::vector<std::byte*>, std::unique_ptr<Recording>>> recordings_;
  std::vector<std::byte*> places_;
  std::size_t runs_ = 0;
  std::size_t failures_ = 0;
};

}  // namespace gradcut::runtime
