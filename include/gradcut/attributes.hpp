#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "gradcut/tensor.hpp"
#include "gradcut/type.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

class Program;

/// A list of integers, such as axes or the sizes of a window.
using Ints = std::vector<std::int64_t>;
/// A program nested in an op. It captures nothing: all that it reads is among its inputs.
using Block = std::shared_ptr<const Program>;

/// A setting of an op that is fixed when the program is built. The symbols of a Shape are replaced
/// by their numbers before a kernel sees it.
using Attribute =
    std::variant<bool, std::int64_t, double, std::string, Ints, Shape, DType, Tensor, Block>;

/// The attributes of one op, in the order of their names.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  /// Sets an attribute, replacing any that has the same name.
  void set(std::string name, Attribute value);
  void erase(std::string_view name);
  /// Returns the attribute, or null if there is none of this name.
  const Attribute* find(std::string_view name) const;

  /// Throws if the attribute is missing or of another kind.
  template <class T>
  const T& get(std::string_view name) const {
    const Attribute* found = find(name);
    if (const T* value = std::get_if<T>(found)) return *value;
    refuse(name, found, Attribute(std::in_place_type<T>));
  }

  const Entry* begin() const { return entries_ ? entries_->data() : nullptr; }
  const Entry* end() const { return entries_ ? entries_->data() + entries_->size() : nullptr; }

 private:
  [[noreturn]] static void refuse(std::string_view name, const Attribute* found,
                                  const Attribute& wanted);
  /// The entries are immutable, so that copies of a program can share them.
  std::shared_ptr<const std::vector<Entry>> entries_;
};

}  // namespace gradcut
#pragma GCC visibility pop
