// The program that each kind of call runs, derived from the user's when it is first needed.
#pragma once

#include <memory>
#include <vector>

#include "gradcut/options.hpp"
#include "runtime/results.hpp"

namespace gradcut::runtime {

struct Variant {
  Variant(Program base, CallKind kind, const Hooks& hooks);

  Program program;
  std::shared_ptr<const SlotNames> outputs;

  // The remaining members are for `forward`, whose program is the joint one.
  std::shared_ptr<const SlotNames> gradients;
  /// For each of the program's gradients, in order, its slot among `gradients`.
  std::vector<std::size_t> gradient_slots;
  /// Whether each output takes a seed.
  std::vector<bool> takes_seed;
};

}  // namespace gradcut::runtime
