// Values and dims, with Python's operators and slices.
#include "common.hpp"

namespace bindings {
namespace {

using Binary = gc::Value (*)(const gc::Operand&, const gc::Operand&);

/// Converts a Dim to Python, where a static dim is a plain int.
nb::object to_python(const gc::Dim& dim) {
  return dim.is_static() ? nb::cast(dim.size()) : nb::cast(dim);
}

void bind_dim(nb::module_& module) {
  nb::class_<gc::Dim> type(module, "Dim",
                           "A dim that takes its number from the inputs of each call.");
  type.def(nb::init<const std::string&>(), "symbol"_a)
      .def("__repr__", [](const gc::Dim& self) { return to_string(self); })
      .def("__eq__", [](const gc::Dim& self, nb::handle other) { return dim_from(other) == self; })
      .def("__hash__", [](const gc::Dim& self) { return nb::hash(nb::cast(to_string(self))); });
  const auto define = [&](const std::string& name, gc::Dim (*op)(const gc::Dim&, const gc::Dim&)) {
    type.def(("__" + name + "__").c_str(),
             [op](const gc::Dim& a, const Size& b) { return op(a, b.dim); }, nb::is_operator());
    type.def(("__r" + name + "__").c_str(),
             [op](const gc::Dim& b, std::int64_t a) { return op(a, b); }, nb::is_operator());
  };
  define("add", [](const gc::Dim& a, const gc::Dim& b) { return a + b; });
  define("sub", [](const gc::Dim& a, const gc::Dim& b) { return a - b; });
  define("mul", [](const gc::Dim& a, const gc::Dim& b) { return a * b; });
  define("floordiv", [](const gc::Dim& a, const gc::Dim& b) { return a / b; });
}

gc::Index index_of(nb::handle item) {
  if (item.is_none()) return gc::new_axis;
  if (item.is(nb::ellipsis())) return gc::ellipsis;
  if (nb::isinstance<gc::Value>(item)) return nb::cast<gc::Value>(item);
  const auto dim = [](nb::handle part) {
    const std::optional<gc::Dim> found =
        nb::isinstance<nb::str>(part) ? std::nullopt : dim_from(part);
    if (!found)
      throw nb::type_error(
          "an index is an integer, a Dim, a slice of those, None, ... or a Value of integers");
    return *found;
  };
  if (!nb::isinstance<nb::slice>(item)) return dim(item);
  const auto end = [&](const char* name) {
    return item.attr(name).is_none() ? std::nullopt : std::optional(dim(item.attr(name)));
  };
  return gc::Slice(end("start"), end("stop"), end("step").value_or(1).size());
}

gc::Value subscript(const gc::Value& x, nb::handle key) {
  std::vector<gc::Index> indices;
  if (!nb::isinstance<nb::tuple>(key)) return x[index_of(key)];
  for (const nb::handle item : key) indices.push_back(index_of(item));
  return x[std::span<const gc::Index>(indices)];
}

void bind_operators(nb::class_<gc::Value>& type) {
  const auto one_way = [&](const std::string& name, Binary op) {
    type.def(("__" + name + "__").c_str(),
             [op](const gc::Value& a, const OperandArg& b) { return op(a, b); }, nb::is_operator());
  };
  const std::map<std::string, Binary> arithmetic{
      {"add", gc::operator+ },
       {"sub", gc::operator- },
        {"mul", gc::operator* },
         {"truediv", gc::operator/ }, {"floordiv", gc::floor_div},
          {"mod", gc::operator% }, {"pow", gc::pow}, {"matmul", gc::matmul},
           {"and", gc::operator& },
            {"or", gc::operator| },
             {"xor", gc::operator^ }, {"lshift", gc::operator<< }, {"rshift", gc::operator>> } };
  for (const auto& [name, op] : arithmetic) {
    one_way(name, op);
    type.def(("__r" + name + "__").c_str(),
             [apply = op](const gc::Value& b, const OperandArg& a) { return apply(a, b); },
             nb::is_operator());
  }
  one_way("lt", gc::operator<);
  one_way("le", gc::operator<=);
  one_way("gt", gc::operator>);
  one_way("ge", gc::operator>=);
  // These two are not marked as operators, or Python would answer False for operands that cannot be
  // compared.
  type.def("__eq__", [](const gc::Value& a, const OperandArg& b) { return gc::operator==(a, b); })
      .def("__ne__", [](const gc::Value& a, const OperandArg& b) { return gc::operator!=(a, b); })
      .def("__neg__", [](const gc::Value& x) { return -x; })
      .def("__pos__", [](const gc::Value& x) { return +x; })
      .def("__invert__", [](const gc::Value& x) { return ~x; })
      .def("__abs__", [](const gc::Value& x) { return gc::abs(x); })
      .def("__getitem__", subscript, "key"_a.none());
  // This makes NumPy leave `number * value` to Value's reflected operators.
  type.attr("__array_ufunc__") = nb::none();
}

}  // namespace

void bind_values(nb::module_& module) {
  bind_dim(module);
  nb::class_<gc::Value> type(module, "Value", "A named, typed value of one program.");
  type.def_prop_ro("name", &gc::Value::name)
      .def_prop_ro("dtype", &gc::Value::dtype)
      .def_prop_ro("ndim", &gc::Value::rank)
      .def_prop_ro(
          "shape",
          [](const gc::Value& self) {
            nb::list dims;
            for (const gc::Dim& dim : self.shape()) dims.append(to_python(dim));
            return nb::tuple(dims);
          },
          nb::sig("def shape(self) -> tuple[int | Dim, ...]"))
      .def_prop_ro(
          "mT", [](const gc::Value& self) { return gc::transpose(self); },
          "With its last two dims swapped.")
      .def("named", &gc::Value::named, "name"_a,
           "Gives the value a name of your choice, and returns it.")
      .def("__repr__",
           [](const gc::Value& self) { return self.name() + ": " + to_string(self.type()); })
      .def("__hash__", [](nb::handle self) { return reinterpret_cast<std::intptr_t>(self.ptr()); })
      .def("__bool__",
           [](const gc::Value& /*self*/) -> bool {
             throw nb::type_error(
                 "a Value has no truth value while the program is being built: use gradcut.where "
                 "or gradcut.cond");
           })
      // Without this method, Python would iterate by indexing a symbolic dim for ever.
      .def(
          "__iter__",
          [](const gc::Value& self) {
            gc::Values items;
            for (std::int64_t i = 0; i < self.dim(0).size(); ++i) items.push_back(self[i]);
            return nb::iter(nb::cast(items));
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Value]"));
  bind_operators(type);
}

}  // namespace bindings
