// Results, which are a sequence of tensors and a mapping from their names at once.
#include <algorithm>

#include "common.hpp"
#include "gradcut/detail/bridge.hpp"

namespace bindings {
namespace {

using MaybeTensor = std::optional<gc::Tensor>;

std::vector<MaybeTensor> tensors_in(const gc::Results& results) {
  std::vector<MaybeTensor> tensors;
  for (const gc::Tensor& tensor : results) tensors.push_back(or_none(tensor));
  return tensors;
}

bool has_name(const gc::Results& results, nb::handle key) {
  std::string name;
  return nb::try_cast(key, name) && std::ranges::count(results.names(), name) > 0;
}

MaybeTensor named(const gc::Results& results, const std::string& name) {
  try {
    return or_none(results[name]);
  } catch (const gc::Error& error) {
    raise_missing(error.what());
  }
}

std::string text_of(const gc::Results& results) {
  std::string text;
  for (std::size_t i = 0; i < results.size(); ++i) {
    text += (i == 0 ? "" : ", ") + std::string(nb::repr(nb::cast(results.names()[i])).c_str()) +
            ": " + (results[i].defined() ? to_string(results[i]) : "None");
  }
  return "Results(" + text + ")";
}

}  // namespace

void bind_results(nb::module_& module) {
  using gc::Results;
  nb::class_<Results>(module, "Results",
                      "Outputs or gradients, by position and by name. Iterating gives the tensors, "
                      "and `in` looks for a name. Where there is no gradient, it has None.")
      .def("__len__", &Results::size)
      .def(
          "__getitem__",
          [](const Results& self, std::int64_t index) {
            const auto size = static_cast<std::int64_t>(self.size());
            if (index < -size || index >= size)
              throw nb::index_error(
                  nb::str("there is no result {} among {}").format(index, size).c_str());
            return or_none(self[static_cast<std::size_t>(index < 0 ? index + size : index)]);
          },
          nb::sig("def __getitem__(self, index: int, /) -> Tensor"))
      .def("__getitem__", named, nb::sig("def __getitem__(self, name: str, /) -> Tensor"))
      .def(
          "__getitem__",
          [](const Results& self, const nb::slice& part) {
            return nb::tuple(nb::cast(tensors_in(self)).attr("__getitem__")(part));
          },
          nb::sig("def __getitem__(self, part: slice, /) -> tuple[Tensor, ...]"))
      .def(
          "__iter__", [](const Results& self) { return nb::iter(nb::cast(tensors_in(self))); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"))
      .def("__contains__", has_name, "name"_a.none())
      .def("__repr__", text_of)
      .def("keys", &Results::names, "The names. With it, `dict(results)` and `**results` work.")
      .def("values", tensors_in, "The tensors, in order.")
      .def(
          "items",
          [](const Results& self) {
            std::vector<std::pair<std::string, MaybeTensor>> items;
            items.reserve(self.size());
            for (std::size_t i = 0; i < self.size(); ++i)
              items.emplace_back(self.names()[i], or_none(self[i]));
            return items;
          },
          "Each name with its tensor.")
      .def(
          "get",
          [](const Results& self, const nb::str& name, nb::handle otherwise) {
            return has_name(self, name) ? nb::cast(named(self, name.c_str()))
                                        : nb::borrow(otherwise);
          },
          "name"_a, "default"_a.none() = nb::none(), "The tensor of this name, or else `default`.")
      .def("__getstate__",
           [](const Results& self) { return std::pair(self.names(), tensors_in(self)); })
      .def("__setstate__",
           [](Results* self,
              const std::pair<std::vector<std::string>, std::vector<MaybeTensor>>& state) {
             std::vector<gc::Tensor> tensors;
             tensors.reserve(state.second.size());
             for (const MaybeTensor& tensor : state.second)
               tensors.push_back(tensor.value_or(gc::Tensor()));
             new (self) Results(gc::detail::make_results(state.first, std::move(tensors)));
           });
}

}  // namespace bindings
