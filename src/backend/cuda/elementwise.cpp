// Elementwise ops, alone or as a fused group: a line of source for each.

#include <algorithm>

#include "backend/cuda/kernels.hpp"
#include "base/dtypes.hpp"
#include "ir/blocks.hpp"

namespace gradcut::backend::cuda {
namespace {

using Formulas = std::map<std::string_view, std::string_view>;

/// In each, {0}, {1} and {2} are the operands, and {3} is the suffix of the math library's
/// functions.
const Formulas& formulas_for(DType dtype) {
  static const Formulas common{{"maximum", "Max::of({0}, {1})"},
                               {"minimum", "Min::of({0}, {1})"},
                               {"relu", "{0} <= 0 ? 0 : {0}"},
                               {"equal", "{0} == {1}"},
                               {"not_equal", "{0} != {1}"},
                               {"less", "{0} < {1}"},
                               {"less_equal", "{0} <= {1}"},
                               {"where", "{0} ? {1} : {2}"},
                               {"copy", "{0}"},
                               {"cast", "{0}"}};
  const auto with_common = [](Formulas own) {
    own.insert(common.begin(), common.end());
    return own;
  };
  static const Formulas floats = with_common(
      {{"add", "{0} + {1}"},
       {"sub", "{0} - {1}"},
       {"mul", "{0} * {1}"},
       {"div", "{0} / {1}"},
       {"neg", "-{0}"},
       {"abs", "fabs{3}({0})"},
       {"sign", "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}"},
       {"round", "rint{3}({0})"},
       {"sigmoid", "1 / (1 + exp{3}(-{0}))"},
       // powf is off by up to 4 ulp, even for whole numbers.
       {"pow", "pow((double){0}, (double){1})"},
       {"mod", "floored_mod((double){0}, (double){1})"},
       {"floor_div", "floored_div((double){0}, (double){1})"},
       {"floor", "floor{3}({0})"},
       {"ceil", "ceil{3}({0})"},
       {"exp", "exp{3}({0})"},
       {"log", "log{3}({0})"},
       {"expm1", "expm1{3}({0})"},
       {"log1p", "log1p{3}({0})"},
       {"atan", "atan{3}({0})"},
       {"sqrt", "sqrt{3}({0})"},
       {"tanh", "tanh{3}({0})"},
       {"sin", "sin{3}({0})"},
       {"cos", "cos{3}({0})"},
       {"erf", "erf{3}({0})"},
       {"gelu", "{0} * erfc{3}({0} * -{4}) / 2"},
       {"gelu_slope",
        "erfc{3}({0} * -{4}) / 2 + {0} * {4} * 0.56418958354775629{3} * exp{3}({0} * {0} / -2)"}});
  static const Formulas integers =
      with_common({{"add", "(u64){0} + (u64){1}"},
                   {"sub", "(u64){0} - (u64){1}"},
                   {"mul", "(u64){0} * (u64){1}"},
                   {"neg", "0 - (u64){0}"},
                   {"abs", "{0} < 0 ? 0 - (u64){0} : (u64){0}"},
                   {"sign", "({0} > 0) - ({0} < 0)"},
                   {"and", "{0} & {1}"},
                   {"or", "{0} | {1}"},
                   {"xor", "{0} ^ {1}"},
                   {"shift_left", "(u64){1} < 64 ? (u64){0} << {1} : 0"},
                   {"shift_right", "(u64){1} < 64 ? {0} >> {1} : {0} >> 63 >> 1"},
                   {"pow", "power({0}, {1})"},
                   {"mod", "floored_mod({0}, {1})"},
                   {"floor_div", "floored_div({0}, {1})"}});
  return is_float(dtype) ? floats : integers;
}

/// The bits of an op's result. `dtype` is that of its last operand.
Code result_of(Routine& routine, const ir::Node& node, std::vector<Code> operands, DType dtype,
               DType result) {
  if (node.is("narrow")) {
    const auto& rounding = node.attributes.get<std::string>("rounding");
    const int way = rounding == "nearest_even" ? 0 : (rounding == "toward_zero" ? 1 : 2);
    return fmt::format("{}::encode((double){}, {}, {})", format_type(result), operands[0], way,
                       node.attributes.get<bool>("saturate"));
  }
  operands.resize(3);
  Code number =
      fmt::format(fmt::runtime(formulas_for(dtype).at(node.op->name)), operands[0], operands[1],
                  operands[2], math("", dtype), math("0.70710678118654752", dtype));
  if (!is_float(dtype) && node.is("pow")) {
    number = fmt::format(
        "{} < 0 ? {} : {}", operands[1],
        routine.complain({"an integer cannot be raised to the power ", ""}, operands[1]), number);
  } else if (!is_float(dtype) && node.op->can_fail) {
    number = fmt::format("{} == 0 ? {} : {}", operands[1],
                         routine.complain({"integer division by zero"}, "0"), number);
  }
  return encoded(number, dtype, result);
}

/// Declares an operand's element for position `i` of the result.
Code load_operand(Routine& routine, const Array& array, const Sizes& sizes, std::size_t number) {
  Code name = fmt::format("x{}", number);
  routine.line(
      "const {} {} = {};", working_type(array.dtype), name,
      routine.load(
          array,
          offset_of("i", sizes, broadcast_strides(array.sizes(), array.layout.strides, sizes))));
  return name;
}

/// All loads come before all stores, since a result may lie where an operand does.
void write_group(const Job& job, const ir::Graph& body) {
  const Sizes& sizes = job.out[0].sizes();
  Routine routine;
  routine.for_each(sizes.count());
  std::vector<Code> names(body.values.size());
  const auto array_of = [&](ir::ValueId id) -> const Array& {
    return job.in[body.values[id].source];
  };
  for (const ir::Node& node : body.nodes) {
    const ir::ValueId id = node.outputs[0];
    const DType dtype = body.type(id).dtype;
    names[id] = fmt::format("v{}", id);
    if (!node.is("matmul")) {
      std::vector<Code> operands;
      for (const ir::ValueId input : node.inputs) {
        if (names[input].empty())
          names[input] = load_operand(routine, array_of(input), sizes, input);
        operands.push_back(names[input]);
      }
      routine.line(
          "const {} {} = {};", working_type(dtype), names[id],
          decoded(result_of(routine, node, operands, body.type(node.inputs.back()).dtype, dtype),
                  dtype));
    } else if (is_inline_product(array_of(node.inputs[0]), array_of(node.inputs[1]), sizes)) {
      write_inline_product(routine, names[id], array_of(node.inputs[0]), array_of(node.inputs[1]),
                           sizes);
    } else {
      const bool fits_output = !job.is_in_place && job.out[0].dtype == dtype;
      const Array product = fits_output ? job.out[0] : job.script.temporary(dtype, sizes);
      add_product(job, array_of(node.inputs[0]), array_of(node.inputs[1]), product);
      names[id] = load_operand(routine, product, sizes, id);
    }
  }
  for (std::size_t i = 0; i < job.out.size(); ++i)
    routine.store(job.out[i], "i", names[body.results[i].value]);
  job.script.add(routine);
}

}  // namespace

void add_copy(Script& script, const Array& from, const Array& to) {
  Routine routine;
  routine.for_each(to.count());
  const Code bits = routine.element(from, offset_of("i", from));
  routine.store_bits(
      to, offset_of("i", to),
      from.dtype == to.dtype ? bits : encoded(decoded(bits, from.dtype), from.dtype, to.dtype));
  script.add(routine);
}

void write_elementwise(const Job& job) {
  const Array& out = job.out[0];
  if (job.node.is("fused")) {
    write_group(job, ir::block_of(job.node.attributes, "body"));
  } else if (job.node.is("copy") || job.node.is("cast") || job.node.is("bit_cast")) {
    Array from = job.in[0];
    if (job.node.is("bit_cast")) from.dtype = out.dtype == boolean ? u8 : out.dtype;
    add_copy(job.script, from, out);
  } else {
    Routine routine;
    routine.for_each(out.count());
    std::vector<Code> operands;
    operands.reserve(job.in.size());
    for (const Array& operand : job.in)
      operands.push_back(load_operand(routine, operand, out.sizes(), operands.size()));
    routine.store_bits(out, "i",
                       result_of(routine, job.node, operands, job.in.back().dtype, out.dtype));
    job.script.add(routine);
  }
}

}  // namespace gradcut::backend::cuda
