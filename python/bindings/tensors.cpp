// Tensors, with the protocols that Python expects of an array.
#include <algorithm>

#include "common.hpp"
#include "dlpack.hpp"
#include "gradcut/detail/bridge.hpp"

namespace bindings {
namespace {

/// Collects the numbers of nested lists, and their sizes.
class Numbers {
 public:
  /// Returns false at an item that is neither a list nor a number.
  bool add(nb::handle item, std::size_t depth) {
    const bool is_list = nb::isinstance<nb::list>(item) || nb::isinstance<nb::tuple>(item);
    const auto length = is_list ? static_cast<std::int64_t>(nb::len(item)) : 0;
    if (is_list && depth == sizes_.size() && floats_.empty()) sizes_.push_back(length);
    if (is_list ? depth >= sizes_.size() || sizes_[depth] != length : depth != sizes_.size())
      throw nb::value_error("the lists of a tensor must have equal lengths at each depth");
    if (!is_list) return add_number(item);
    return std::all_of(item.begin(), item.end(), [&](nb::handle x) { return add(x, depth + 1); });
  }

  gc::Tensor tensor(std::optional<gc::DType> dtype) const {
    const bool are_floats = integers_.size() < floats_.size() || floats_.empty();
    const gc::DType natural = are_floats ? gc::f32 : (are_booleans_ ? gc::boolean : gc::i64);
    return (are_floats ? gc::tensor(floats_) : gc::tensor(integers_))
        .reshape(sizes_)
        .to(dtype.value_or(natural));
  }

 private:
  bool add_number(nb::handle item) {
    if (!nb::try_cast(item, floats_.emplace_back())) return false;
    if (PyIndex_Check(item.ptr()) != 0) integers_.push_back(nb::cast<std::int64_t>(nb::int_(item)));
    are_booleans_ &= PyBool_Check(item.ptr());
    return true;
  }

  gc::Sizes sizes_;
  std::vector<double> floats_;
  std::vector<std::int64_t> integers_;
  bool are_booleans_ = true;
};

nb::list flat_list(const gc::Tensor& tensor) {
  if (is_float(tensor.dtype())) return nb::list(nb::cast(tensor.to_vector<double>()));
  if (tensor.dtype() == gc::u64) return nb::list(nb::cast(tensor.to_vector<std::uint64_t>()));
  nb::list items;
  for (const std::int64_t number : tensor.to_vector<std::int64_t>())
    items.append(tensor.dtype() == gc::boolean ? nb::cast(number != 0) : nb::cast(number));
  return items;
}

nb::object item_of(const gc::Tensor& tensor) {
  std::ignore = tensor.item();  // refuses any other count than one
  return flat_list(tensor)[0];
}

std::int64_t length_of(const gc::Tensor& tensor) {
  if (tensor.rank() == 0) throw nb::type_error("a tensor of rank 0 has no length");
  return tensor.sizes()[0];
}

gc::Tensor row_of(const gc::Tensor& tensor, std::int64_t axis, std::int64_t index) {
  const std::int64_t length = tensor.sizes()[axis];
  if (index < -length || index >= length) {
    throw nb::index_error(
        nb::str("the index {} is out of range for a dim of {}").format(index, length).c_str());
  }
  if (index < 0) index += length;
  gc::Ints sizes(tensor.sizes().begin(), tensor.sizes().end());
  sizes.erase(sizes.begin() + axis);
  return tensor.slice(axis, index, index + 1).reshape(gc::Sizes(sizes));
}

nb::object nested_list(const gc::Tensor& tensor) {
  if (tensor.rank() < 2) return tensor.rank() == 0 ? item_of(tensor) : flat_list(tensor);
  nb::list rows;
  for (std::int64_t i = 0; i < length_of(tensor); ++i)
    rows.append(nested_list(row_of(tensor, 0, i)));
  return rows;
}

/// Calls a method of Value, with the tensors among `arguments` as inputs of a program, and runs it.
nb::object computed(const std::string& method, nb::handle arguments) {
  gc::Program program;
  std::vector<gc::Tensor> inputs;
  const std::function<nb::object(nb::handle)> traced = [&](nb::handle item) -> nb::object {
    if (nb::isinstance<nb::tuple>(item)) {
      nb::list items;
      for (const nb::handle part : item) items.append(traced(part));
      return nb::tuple(items);
    }
    if (!nb::isinstance<gc::Tensor>(item)) return nb::borrow(item);
    const gc::Tensor& tensor = inputs.emplace_back(nb::cast<gc::Tensor>(item));
    return nb::cast(program.input("x" + std::to_string(inputs.size() - 1), tensor.dtype(),
                                  to_shape(tensor.sizes())));
  };
  nb::object made = nb::type<gc::Value>().attr(method.c_str())(*traced(arguments));
  if (made.is(nb::not_implemented())) return made;
  for (const gc::Value& value : values_of(made))
    program.output("y" + std::to_string(program.outputs().size()), value);
  const gc::Results results = [&] {
    const nb::gil_scoped_release released;
    return gc::Function(std::move(program), {.device = inputs[0].device()}).eval(inputs);
  }();
  return results.size() == 1 ? nb::cast(results[0]) : nb::make_tuple(results[0], results[1]);
}

/// Integers and slices give a view, as in NumPy. Any other index gives a copy.
nb::object indexed(const gc::Tensor& tensor, nb::handle key) {
  const nb::tuple items =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  gc::Tensor view = tensor;
  std::int64_t axis = 0;
  for (const nb::handle item : items) {
    const bool is_integer = !nb::isinstance<gc::Tensor>(item) && PyIndex_Check(item.ptr()) != 0 &&
                            !PyBool_Check(item.ptr());
    if (!is_integer && !nb::isinstance<nb::slice>(item))
      return computed("__getitem__", nb::make_tuple(tensor, key));
    if (axis == static_cast<std::int64_t>(view.rank()))
      throw nb::index_error("there are more indices than dims");
    if (is_integer) {
      view = row_of(view, axis, nb::cast<std::int64_t>(nb::int_(item)));
      continue;
    }
    const auto [start, stop, step, count] = nb::borrow<nb::slice>(item).compute(view.sizes()[axis]);
    view = count == 0 ? view.slice(axis, 0, 0)
                      : view.slice(axis, start, stop < 0 ? -gc::to_end : stop, step);
    ++axis;
  }
  return nb::cast(view);
}

void bind_protocols(nb::class_<gc::Tensor>& type) {
  for (const std::string& name : operator_names()) {
    type.def(name.c_str(), [name](nb::handle self, const nb::args& others) -> nb::object {
      // Another library's array, or any other object, decides for itself.
      for (const nb::handle other : others) {
        if (!nb::isinstance<gc::Tensor>(other) && !term_from(other)) return nb::not_implemented();
      }
      return computed(name, nb::make_tuple(self) + others);
    });
  }
  type.def("__hash__", [](nb::handle self) { return reinterpret_cast<std::intptr_t>(self.ptr()); })
      .def("__len__", length_of)
      .def("__getitem__", indexed, "key"_a.none(),
           nb::sig("def __getitem__(self, key: object, /) -> Tensor"))
      .def(
          "__iter__",
          [](const gc::Tensor& self) {
            nb::list rows;
            for (std::int64_t i = 0; i < length_of(self); ++i) rows.append(row_of(self, 0, i));
            return nb::iter(rows);
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"))
      .def("__contains__",
           [](nb::handle self, nb::handle item) {
             const nb::object matches = self.attr("__eq__")(item);
             return nb::isinstance<gc::Tensor>(matches) &&
                    std::ranges::count(nb::cast<gc::Tensor>(matches).to_vector<std::int8_t>(), 1) >
                        0;
           })
      .def("__bool__",
           [](const gc::Tensor& self) {
             if (self.count() == 1) return self.item() != 0;
             throw nb::value_error(
                 ("the truth of " + to_string(self) + " is ambiguous: it needs one element")
                     .c_str());
           })
      .def("__float__", &gc::Tensor::item)
      .def("__int__", [](const gc::Tensor& self) { return nb::int_(item_of(self)); })
      .def("__index__",
           [](const gc::Tensor& self) {
             if (self.rank() == 0 && is_integer(self.dtype())) return nb::int_(item_of(self));
             throw nb::type_error("only a tensor of one integer, of rank 0, can be an index");
           })
      .def("__format__",
           [](nb::handle self, const nb::str& format) {
             const auto tensor = nb::cast<gc::Tensor>(self);
             const nb::object shown = nb::len(format) == 0 ? nb::str(self) : item_of(tensor);
             return nb::str(shown.attr("__format__")(format));
           })
      .def("__repr__",
           [](const gc::Tensor& self) {
             const bool is_usual = self.device() == gc::Device();
             return "Tensor(" + to_string(self) +
                    (is_usual ? "" : " on " + to_string(self.device())) + ")";
           })
      .def("__getstate__",
           [](const gc::Tensor& self) {
             const std::string bytes = to_bytes(self);
             return nb::make_tuple(self.dtype(), to_python(to_shape(self.sizes())),
                                   nb::bytes(bytes.data(), bytes.size()), to_string(self.device()));
           })
      .def("__setstate__",
           [](gc::Tensor* self, const nb::tuple& state) {
             const auto bytes = nb::cast<nb::bytes>(state[2]);
             new (self) gc::Tensor(gc::from_bytes({bytes.c_str(), bytes.size()},
                                                  nb::cast<gc::DType>(state[0]),
                                                  gc::Sizes(nb::cast<gc::Ints>(state[1])))
                                       .to(gc::Device(nb::cast<std::string>(state[3]))));
           })
      .def(
          "__array__",
          [](const gc::Tensor& self, nb::handle dtype, std::optional<bool> copy) {
            if (copy == false && self.device().kind() == gc::Device::Kind::cuda)
              throw nb::value_error("copy=False, but NumPy needs a copy of a tensor on a GPU");
            const nb::object array = to_numpy(self);
            return copy ? array.attr("__array__")(dtype, "copy"_a = *copy)
                        : array.attr("__array__")(dtype);
          },
          "dtype"_a.none() = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
                  "typing.Any"));
}

void bind_tensor(nb::module_& module) {
  nb::class_<gc::Tensor> type(
      module, "Tensor",
      "An array. NumPy, PyTorch and JAX take it with `from_dlpack`, and share its memory. Its "
      "operators compute at once, each as a program of its own, so they are not for inner loops.");
  type.def(
          "__init__",
          [](gc::Tensor* self, nb::handle array, std::optional<DTypeArg> dtype) {
            gc::Tensor tensor = tensor_from(array);
            if (!tensor.defined()) tensor = tensor_of_numbers(array, dtype);
            if (!tensor.defined()) tensor = required_tensor(array);
            new (self) gc::Tensor(dtype ? tensor.to(dtype->dtype) : tensor);
          },
          "array"_a, "dtype"_a = nb::none(),
          "Borrows the memory of an array, or copies a number or nested lists of numbers.")
      .def_prop_ro("dtype", &gc::Tensor::dtype, "The type of the elements.")
      .def_prop_ro(
          "shape", [](const gc::Tensor& self) { return to_python(to_shape(self.sizes())); },
          nb::sig("def shape(self) -> tuple[int, ...]"), "The size of each dim.")
      .def_prop_ro("ndim", &gc::Tensor::rank, "The number of dims.")
      .def_prop_ro("size", &gc::Tensor::count, "The number of elements.")
      .def_prop_ro(
          "device", [](const gc::Tensor& self) { return to_string(self.device()); },
          "Where the elements are, such as 'cpu' or 'cuda:0'.")
      .def("item", item_of, nb::sig("def item(self) -> typing.Any"),
           "The only element, as a bool, an int or a float.")
      .def("tolist", nested_list, nb::sig("def tolist(self) -> typing.Any"),
           "The elements, as nested lists.")
      .def("clone", &gc::Tensor::clone, "A copy with elements of its own.")
      .def(
          "reshape",
          [](const gc::Tensor& self, const gc::Ints& shape) {
            return self.reshape(gc::Sizes(shape));
          },
          "shape"_a, "The same elements in another shape: a view, where strides can express it.")
      .def(
          "to", [](const gc::Tensor& self, DTypeArg dtype) { return self.to(dtype.dtype); },
          "dtype"_a, "Converts to a dtype. It returns the tensor itself if that has the dtype.")
      .def(
          "to",
          [](const gc::Tensor& self, const std::string& device) {
            return self.to(gc::Device(device));
          },
          "device"_a, "Copies to a device, unless the tensor is there.")
      .def(
          "copy_from",
          [](gc::Tensor& self, nb::handle source) { self.copy_from(required_tensor(source)); },
          "source"_a, "Overwrites the elements.")
      .def("numpy", to_numpy, nb::sig("def numpy(self) -> typing.Any"),
           "A view of the same memory, or a read-only copy of a tensor on a GPU.");
  bind_protocols(type);
  bind_dlpack(type);
}

void bind_random(nb::module_& module) {
  nb::class_<gc::Random>(
      module, "Random",
      "Makes random tensors. The same seed and the same calls give the same numbers.")
      .def(nb::init<std::uint64_t>(), "seed"_a)
      .def(
          "normal",
          [](gc::Random& self, const Axes& shape, double deviation, DTypeArg dtype) {
            return self.normal(gc::Sizes(ints_of(shape)), deviation, dtype);
          },
          "shape"_a, "deviation"_a = 1.0, "dtype"_a = gc::f32,
          "Normally distributed numbers with mean 0.")
      .def(
          "uniform",
          [](gc::Random& self, const Axes& shape, double low, double high, DTypeArg dtype) {
            return self.uniform(gc::Sizes(ints_of(shape)), low, high, dtype);
          },
          "shape"_a, "low"_a = 0.0, "high"_a = 1.0, "dtype"_a = gc::f32,
          "Uniformly distributed numbers from `low` up to `high`.")
      .def(
          "integers",
          [](gc::Random& self, const Axes& shape, std::int64_t low, std::int64_t high) {
            return self.integers(gc::Sizes(ints_of(shape)), low, high);
          },
          "shape"_a, "low"_a, "high"_a, "Integers from `low` to `high - 1`.");
}

}  // namespace

gc::Tensor tensor_of_numbers(nb::handle object, std::optional<gc::DType> dtype) {
  Numbers numbers;
  return !nb::hasattr(object, "__dlpack__") && numbers.add(object, 0) ? numbers.tensor(dtype)
                                                                      : gc::Tensor();
}

gc::Tensor required_tensor(nb::handle object) {
  gc::Tensor tensor = tensor_from(object);
  if (!tensor.defined()) tensor = tensor_of_numbers(object);
  if (tensor.defined()) return tensor;
  // An array that will not be exported says why, as a tensor of PyTorch's that needs a gradient
  // does.
  if (nb::hasattr(object, "__dlpack__")) object.attr("__dlpack__")();
  throw nb::type_error(
      (std::string("expected an array that has DLPack or a buffer, or numbers, not ") +
       nb::inst_name(object).c_str())
          .c_str());
}

gc::Tensor state_from(nb::handle object) {
  const gc::Tensor tensor = required_tensor(object);
  return gc::detail::is_read_only(tensor) ? tensor.clone() : tensor;
}

void bind_tensors(nb::module_& module) {
  bind_tensor(module);
  bind_random(module);
  module.def(
      "full",
      [](const Axes& shape, double value, DTypeArg dtype) {
        return gc::full(gc::Sizes(ints_of(shape)), value, dtype);
      },
      "shape"_a, "value"_a, "dtype"_a = gc::f32, "A tensor on the host, filled with one number.");
  module.def(
      "zeros",
      [](const Axes& shape, DTypeArg dtype) { return gc::zeros(gc::Sizes(ints_of(shape)), dtype); },
      "shape"_a, "dtype"_a = gc::f32, "A tensor of zeros on the host.");
  module.def(
      "ones",
      [](const Axes& shape, DTypeArg dtype) { return gc::ones(gc::Sizes(ints_of(shape)), dtype); },
      "shape"_a, "dtype"_a = gc::f32, "A tensor of ones on the host.");
  module.def("from_dlpack", required_tensor, "array"_a,
             "Borrows the memory of an array on the host or on a CUDA device.");
}

}  // namespace bindings
