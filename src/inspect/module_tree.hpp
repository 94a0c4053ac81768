// The halves of a plan as a tree of modules, with a small picture of each module in each half.
#pragma once

#include <algorithm>
#include <array>
#include <map>

#include "inspect/graphviz.hpp"
#include "ir/graph.hpp"

namespace gradcut::inspect {

class ModuleTree {
 public:
  using Id = std::uint32_t;

  /// An op, or a module. Views and constants are left out, since no kernel runs for them.
  struct Item {
    std::string title;
    Id parent = ir::none;
    /// The item's op, or null for a module.
    const ir::Node* node = nullptr;
    std::size_t half = 0;
    std::string path = {};
    std::vector<Id> children = {};
    /// The indices of the item's first and last op in each half.
    std::array<Id, 2> first = {ir::none, ir::none};
    std::array<Id, 2> last = {};

    void cover(std::size_t side, Id from, Id to) {
      first[side] = std::min(first[side], from);
      last[side] = std::max(last[side], to);
    }
  };

  /// A box of a picture: an item, or a value that comes in or goes out.
  struct Member {
    enum class Kind : std::uint8_t { item, in, out };
    Kind kind;
    /// The item's or the value's id. `none` stands for all the values that do not fit the picture.
    Id id;
    auto operator<=>(const Member& other) const = default;
  };
  struct View {
    std::vector<Member> members;
    Picture picture;
  };

  /// The halves must outlive the tree.
  explicit ModuleTree(const std::vector<Program>& halves);

  /// All ops and modules. The first item is the root.
  std::vector<Item> items;
  /// The pictures of each module, one for each half.
  std::map<Id, std::array<View, 2>> views;
  /// The item of each node, by half and node index. It is `none` for a node that is left out.
  std::array<std::vector<Id>, 2> item_of;

 private:
  Id add(Item item);
  void divide(Id module);
  void connect(std::size_t half);
  void link(std::size_t half, Id from, Id to, ir::ValueId value);
  std::size_t box(Id module, std::size_t half, Member member);

  const std::vector<Program>& halves_;
};

}  // namespace gradcut::inspect
