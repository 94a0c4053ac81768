// The implementation of Results, and the pool that lets a warm call return them without allocating.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "gradcut/call.hpp"
#include "plan/plan.hpp"

namespace gradcut::runtime {

/// The names of a call's slots, and the nested structures that some of them are leaves of.
struct SlotNames {
  std::vector<std::string> names;
  ir::Nests nests;
};

struct ResultBlock {
  std::shared_ptr<const SlotNames> names;
  std::vector<Tensor> tensors;
};

/// Hands out a tensor, or a block, again only when the pool's own reference to it is the last.
class ResultPool {
 public:
  /// A block with an undefined tensor in each slot.
  std::shared_ptr<ResultBlock> block(const std::shared_ptr<const SlotNames>& names);
  /// A tensor for the port with this number.
  const Tensor& tensor(std::size_t number, const plan::Port& port, Device device);

  /// The pool's depth, enough for a loop that still holds the last results while it makes the next.
  static constexpr std::size_t depth = 3;

 private:
  std::array<std::shared_ptr<ResultBlock>, depth> blocks_;
  std::vector<std::array<Tensor, depth>> tensors_;
};

struct CallAccess {
  static Results make_results(std::shared_ptr<const ResultBlock> block);

  static std::span<const Tensor> positional(const Arguments& arguments) {
    return arguments.positional_;
  }
  static bool are_ones(const Arguments& arguments) { return arguments.are_ones_; }
  static bool has_names(const Arguments& arguments) {
    return !arguments.named_.empty() || arguments.map_ != nullptr || arguments.tree_ != nullptr;
  }
  /// Calls `visit(name, tensor)` for each argument that has a name. A tree must match `nests`.
  static void for_each_named(const Arguments& arguments, const ir::Nests& nests,
                             const std::function<void(std::string_view, const Tensor&)>& visit);

  static bool is_overridden();
  /// Runs a call through this thread's overrides.
  static Results call_overridden(CallKind kind, const Arguments& arguments,
                                 const CallOverride::Proceed& call);
};

}  // namespace gradcut::runtime
