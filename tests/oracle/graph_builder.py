"""Grows a random ONNX graph, a node at a time. ONNX's own inference gives the shapes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class UnfitError(Exception):
    """The operator does not suit the value that it was drawn for."""


def require(condition):
    if not condition:
        raise UnfitError


class Builder:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick([13, 17, 18, 21])
        # Now and then, sizes that fill vectors and tiles.
        self.largest = self.pick([5, 5, 5, 9, 40])
        self.nodes, self.stored, self.types, self.inputs = [], {}, {}, {}
        self.floats = []

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def between(self, least, most):
        return int(self.random.integers(least, most + 1))

    def flag(self):
        return self.between(0, 1)

    def size(self):
        return self.between(1, self.largest)

    def shape(self, name):
        return [dim.dim_value for dim in self.types[name].tensor_type.shape.dim]

    def axis(self, name):
        rank = len(self.shape(name))
        require(rank > 0)
        return self.between(-rank, rank - 1)

    def declare(self, prefix, array):
        name = f"{prefix}{len(self.types)}"
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.types[name] = helper.make_tensor_type_proto(element, array.shape)
        return name

    def normal(self, shape, deviation=1):
        return np.asarray(self.random.normal(0, deviation, shape), np.float32)

    def input(self, shape):
        array = self.normal(shape)
        name = self.declare("x", array)
        self.inputs[name] = array
        self.floats.append(name)
        return name

    def constant(self, values, dtype=np.int64, prefix="c"):
        array = np.asarray(values, dtype)
        name = self.declare(prefix, array)
        self.stored[name] = numpy_helper.from_array(array, name)
        return name

    def real(self, values):
        return self.constant(values, np.float32)

    def weight(self, shape, terms=1):
        return self.constant(self.normal(shape, terms**-0.5), np.float32, "w")

    def like(self, shape):
        """A value of this shape: an earlier one, if there is any, or else a new one."""
        alike = [name for name in self.floats if self.shape(name) == list(shape)]
        if alike and self.between(0, 3):
            return self.pick(alike)
        return self.pick([self.input, self.weight])(shape)

    def broadcasting(self, name):
        shape = self.shape(name)
        if self.flag():
            return self.like(shape)
        return self.like([self.pick([1, n]) for n in shape[self.between(0, len(shape)) :]])

    def with_rank(self, name, rank):
        """Reshapes it by dealing out the prime factors of its size."""
        if len(self.shape(name)) == rank:
            return name
        shape, left = [1] * rank, int(np.prod(self.shape(name)))
        for factor in range(2, left + 1):
            while left % factor == 0:
                shape[self.between(0, rank - 1)] *= factor
                left //= factor
        return self.node("Reshape", name, self.constant(shape))

    def node(self, op, *inputs, outputs=1, shapes=None, **attributes):
        """Returns one of its outputs that hold floats. `shapes` stands in for the inference."""
        names = [f"v{len(self.types)}_{i}" for i in range(outputs)]
        node = helper.make_node(op, inputs, names, **attributes)
        if shapes is None:
            found = self.inferred(node)
        else:
            found = {
                name: helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape)
                for name, shape in zip(names, shapes, strict=True)
            }
        require(len(found) == outputs)
        self.types |= found
        require(all(found[name].tensor_type.HasField("shape") for name in names))
        require(all(min(self.shape(name), default=1) > 0 for name in names))
        require(all(np.prod(self.shape(name)) <= 100_000 for name in names))
        self.nodes.append(node)
        floats = [n for n in names if found[n].tensor_type.elem_type == onnx.TensorProto.FLOAT]
        self.floats += floats
        return self.pick(floats or names)

    def inferred(self, node):
        given = [name for name in node.input if name]
        try:
            return onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, self.opset),
                node,
                {name: self.types[name] for name in given},
                {name: self.stored[name] for name in given if name in self.stored},
                opset_imports=[helper.make_opsetid("", self.opset)],
            )
        except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError) as error:
            raise UnfitError from error

    def model(self, outputs):
        inputs = [helper.make_value_info(name, self.types[name]) for name in self.inputs]
        for value in inputs:
            for dim in value.type.tensor_type.shape.dim:
                if self.between(0, 5) == 0:
                    dim.dim_param = f"n{dim.dim_value}"
        results = [helper.make_value_info(name, self.types[name]) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.stored.values())
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)
