// Tensors pass in and out by DLPack, with no copy.
#pragma once

#include "common.hpp"

namespace bindings {

/// Dim `i` of an array is dim `order[i]` of its tensor. An empty order keeps the dims as they are.
using DimOrder = gc::Ints;

/// Borrows the memory of a capsule from the host, and consumes the capsule.
gc::Tensor from_capsule(nb::handle capsule, const DimOrder& order);
/// Makes a capsule of DLPack 0.x for a tensor on the host.
nb::object to_capsule(const gc::Tensor& tensor, const DimOrder& order);

/// Returns a NumPy array that shares the tensor's memory. A tensor on a GPU gives a copy on the
/// host, which is read-only since a write to it would be lost.
nb::object to_numpy(const gc::Tensor& tensor);

/// Gives the class `__dlpack__` and `__dlpack_device__`.
void bind_dlpack(nb::class_<gc::Tensor>& type);

}  // namespace bindings
