#include "runtime/recordings.hpp"

#include <algorithm>

namespace gradcut::runtime {
namespace {

constexpr std::size_t most_recordings = 8;

}  // namespace

void interpret_on_queue(Frame& frame, Half half) {
  frame.executable.queue->uninterrupted([&] { interpret(frame, half); });
}

Recording* Recordings::find(const Frame& frame) {
  const plan::Plan& plan = frame.executable.plan;
  places_.clear();
  for (const std::vector<plan::Port>* ports :
       {&plan.sources, &plan.outputs, &plan.seeds, &plan.gradients}) {
    const bool is_backwards_own = ports == &plan.seeds || ports == &plan.gradients;
    for (const plan::Port& port : *ports) {
      const bool is_used =
          half_ == Half::forward ? !is_backwards_own : is_backwards_own || port.read_by_backward;
      if (is_used && port.buffer != ir::none) places_.push_back(frame.buffers[port.buffer]);
    }
  }
  const auto found =
      std::ranges::find_if(recordings_, [&](const auto& entry) { return entry.first == places_; });
  if (found == recordings_.end()) return nullptr;
  recordings_.splice(recordings_.begin(), recordings_, found);
  return found->second.get();
}

Recording& Recordings::find_or_record(Frame& frame) {
  if (Recording* known = find(frame)) return *known;
  recordings_.emplace_front(places_,
                            frame.executable.queue->record([&] { interpret(frame, half_); }));
  if (recordings_.size() > most_recordings) recordings_.pop_back();
  ++captures;
  return *recordings_.front().second;
}

void Recordings::run(Frame& frame) {
  // The first run is the warm-up. Recording costs several runs, so it is rationed for a caller
  // whose tensors keep moving.
  constexpr std::size_t runs_per_capture = 64;
  ++runs_;
  Recording* recording = find(frame);
  if (recording == nullptr && runs_ > 1 &&
      captures + failures_ < most_recordings + runs_ / runs_per_capture) {
    try {
      recording = &find_or_record(frame);
    } catch (const Error&) {
      // Another library can spoil a capture. An error in the work itself is raised again below.
      ++failures_;
    }
  }
  if (recording == nullptr) {
    interpret_on_queue(frame, half_);
    return;
  }
  recording->replay();
  ++replays;
}

}  // namespace gradcut::runtime
