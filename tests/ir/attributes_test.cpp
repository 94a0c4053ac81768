#include "ir/builtin_ops.hpp"
#include "ir/graph.hpp"
#include "support/support.hpp"

namespace {

namespace attr = gc::attr;

template <class Name>
concept NamesAnOp = std::is_convertible_v<const Name&, gc::ir::OpId>;
static_assert(NamesAnOp<decltype(gc::op::add)> && !NamesAnOp<const char*> &&
              !NamesAnOp<std::string>);

TEST_CASE("a struct of attributes is stored under the names that files use") {
  const gc::Attributes stored = attr::store(attr::Scatter{.axis = 2, .combine = gc::Combine::max});
  CHECK(stored.get<std::int64_t>("axis") == 2);
  CHECK(stored.get<std::string>("combine") == "max");
  CHECK(attr::get<attr::Scatter>(stored).combine == gc::Combine::max);
  CHECK(attr::has<attr::Axis>(stored));
  CHECK_FALSE(attr::has<attr::Cumsum>(stored));
}

TEST_CASE("reading a struct copies no list, and setting one keeps the other attributes") {
  gc::Attributes stored = attr::store(attr::Reduction{.axes = {0, 2}, .keep_dims = true});
  CHECK(&attr::get<attr::Reduction>(stored).axes == &stored.get<gc::Ints>("axes"));
  attr::set(stored, attr::Axes{{1}});
  CHECK(attr::get<attr::Reduction>(stored).axes == gc::Ints{1});
  CHECK(attr::get<attr::Reduction>(stored).keep_dims);
}

TEST_CASE("an attribute of the wrong kind is refused, even if the type rule does not read it") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {3});
  check_error([&] { gc::apply("cumsum", {x}, {{"axis", std::int64_t{0}}, {"reverse", 1.0}}); },
              {"reverse", "bool"});
}

}  // namespace
