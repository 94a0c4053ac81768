#include "runtime/arguments.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace gradcut::runtime {
namespace {

using Visit = std::function<void(std::string_view, const Tensor&)>;

std::string literal_text(const Literal& literal) {
  return std::visit([](const auto& value) { return fmt::format("{}", value); }, literal);
}

/// Visits the leaves of `given`. `declared` is the matching node of the program's own tree, or
/// null.
void walk(const std::string& path, const Tree<Tensor>& given, const Tree<ir::Leaf>* declared,
          const Visit& visit) {
  if (given.is_leaf()) {
    visit(path, given.leaf());
  } else if (given.is_literal()) {
    const bool was_literal = declared != nullptr && declared->is_literal();
    if (!was_literal || declared->literal() != given.literal()) {
      fail("{} was {} when the program was built, but got {}", printable(path),
           was_literal ? literal_text(declared->literal()) : "not a literal",
           literal_text(given.literal()));
    }
  } else if (given.is_list()) {
    const std::size_t known =
        declared != nullptr && declared->is_list() ? declared->items().size() : 0;
    for (std::size_t i = 0; i < given.items().size(); ++i) {
      walk(fmt::format("{}.{}", path, i), given[i], i < known ? &(*declared)[i] : nullptr, visit);
    }
  } else if (given.is_map()) {
    for (const auto& [key, entry] : given.entries()) {
      const bool known =
          declared != nullptr && declared->is_map() && declared->entries().contains(key);
      walk(fmt::format("{}.{}", path, key), entry, known ? &(*declared)[key] : nullptr, visit);
    }
  }
}

}  // namespace

void CallAccess::for_each_named(const Arguments& arguments, const ir::Nests& nests,
                                const Visit& visit) {
  for (const auto& [name, tensor] : arguments.named_) visit(name, tensor);
  if (arguments.map_ != nullptr) {
    for (const auto& [name, tensor] : *arguments.map_) visit(name, tensor);
  }
  if (arguments.tree_ == nullptr) return;
  if (!arguments.tree_->is_map()) fail("nested arguments must be a map from their names");
  for (const auto& [name, tree] : arguments.tree_->entries()) {
    const auto nest = nests.find(name);
    walk(name, tree, nest == nests.end() ? nullptr : &nest->second, visit);
  }
}

Slots::Slots(const Arguments& arguments, const SlotNames& slots, std::string_view noun,
             bool may_omit)
    : size_(slots.names.size()), positional_(CallAccess::positional(arguments)) {
  const std::vector<std::string>& names = slots.names;
  if (CallAccess::has_names(arguments)) {
    named_.resize(size_);
    const auto place = [&](std::string_view name, const Tensor& tensor) {
      const auto found = std::ranges::find(names, name);
      if (found == names.end()) {
        fail("there is no {} named {} among [{}]{}", noun, printable(name),
             join(names, ", ", printable), suggestion(name, names));
      }
      if (std::exchange(named_[found - names.begin()], &tensor) != nullptr) {
        fail("the {} {} is given twice", noun, printable(name));
      }
    };
    CallAccess::for_each_named(arguments, slots.nests, std::cref(place));
  } else if (positional_.size() > size_ || (positional_.size() < size_ && !may_omit)) {
    fail("the program takes {} [{}], but got {}", counted(size_, noun),
         join(names, ", ", printable), positional_.size());
  }
  for (std::size_t slot = 0; slot < size_ && !may_omit; ++slot) {
    if ((*this)[slot] == nullptr) fail("the {} {} is missing", noun, printable(names[slot]));
  }
}

}  // namespace gradcut::runtime
