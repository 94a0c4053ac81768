// The types of the constants that stand for built-in ops.
#pragma once

#include <string_view>

namespace gradcut {

namespace attr {
struct None;
}

namespace ir {

/// A built-in op, with the struct of its attributes. There is one constant for each op, in
/// `ir/builtin_ops.hpp`, and its address is the op's identity.
template <class AttributeStruct = attr::None>
struct BuiltinOp {
  constexpr explicit BuiltinOp(std::string_view stored_name) : name(stored_name) {}
  BuiltinOp(const BuiltinOp&) = delete;
  BuiltinOp& operator=(const BuiltinOp&) = delete;

  /// The op's name in files and dumps.
  std::string_view name;
};

/// Identifies any built-in op, for comparisons and tables. Custom ops have the default, empty id.
class OpId {
 public:
  constexpr OpId() = default;
  template <class AttributeStruct>
  constexpr OpId(const BuiltinOp<AttributeStruct>& op) : name_(&op.name) {}

  constexpr std::string_view name() const { return name_ == nullptr ? "" : *name_; }
  constexpr bool is_builtin() const { return name_ != nullptr; }

  friend constexpr bool operator==(OpId a, OpId b) { return a.name_ == b.name_; }
  friend constexpr auto operator<=>(OpId a, OpId b) { return a.name() <=> b.name(); }

 private:
  const std::string_view* name_ = nullptr;
};

}  // namespace ir
}  // namespace gradcut
