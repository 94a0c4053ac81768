#include "base/fail.hpp"
#include "base/storage.hpp"
#include "c/boundary.hpp"

using namespace gradcut;
using namespace gradcut::c;

namespace {

DType dtype_of_code(gradcut_dtype code) {
  if (const std::optional<DType> dtype = onnx::dtype_for(code)) return *dtype;
  throw BadArgument(fmt::format("{} is no dtype", code));
}

Sizes sizes_of(std::size_t rank, const std::int64_t* sizes) {
  if (rank > max_rank)
    throw BadArgument(fmt::format("a tensor has {} dims at most, not {}", max_rank, rank));
  return rank == 0 ? Sizes() : Sizes(std::span(given(sizes, "sizes"), rank));
}

Tensor borrowed(gradcut_dtype dtype, const Sizes& sizes, const Sizes& strides, const void* data,
                std::shared_ptr<void> owner = nullptr) {
  if (sizes.count() > 0) given(data, "data");
  return Tensor::borrow(const_cast<void*>(data), dtype_of_code(dtype), sizes, strides,
                        std::move(owner));
}

}  // namespace

gradcut_status gradcut_tensor_copy(gradcut_dtype dtype, size_t rank, const int64_t* sizes,
                                   const void* data, gradcut_tensor** tensor) {
  return create(tensor, [&] {
    return std::make_unique<gradcut_tensor>(
        gradcut_tensor{borrowed(dtype, sizes_of(rank, sizes), {}, data).clone()});
  });
}

gradcut_status gradcut_tensor_borrow(gradcut_dtype dtype, size_t rank, const int64_t* sizes,
                                     const int64_t* strides, void* data,
                                     void (*release)(void* context), void* context,
                                     gradcut_tensor** tensor) {
  if (tensor != nullptr) *tensor = nullptr;
  return guarded([&] {
    std::shared_ptr<void> owner =
        release == nullptr ? nullptr : std::shared_ptr<void>(context, release);
    given(tensor, "the place for the result");
    const Sizes steps = strides == nullptr ? Sizes() : sizes_of(rank, strides);
    *tensor =
        std::make_unique<gradcut_tensor>(
            gradcut_tensor{borrowed(dtype, sizes_of(rank, sizes), steps, data, std::move(owner))})
            .release();
  });
}

gradcut_dtype gradcut_tensor_dtype(const gradcut_tensor* tensor) {
  return tensor == nullptr ? 0 : onnx::element_code(tensor->tensor.dtype());
}
size_t gradcut_tensor_rank(const gradcut_tensor* tensor) {
  return tensor == nullptr ? 0 : tensor->tensor.rank();
}
const int64_t* gradcut_tensor_sizes(const gradcut_tensor* tensor) {
  return tensor == nullptr ? nullptr : tensor->tensor.sizes().begin();
}

gradcut_status gradcut_tensor_read(const gradcut_tensor* tensor, gradcut_dtype dtype, void* data,
                                   size_t count) {
  return guarded([&] {
    const Tensor& from = given(tensor, "the tensor")->tensor;
    if (count != static_cast<std::size_t>(from.count()))
      throw BadArgument(fmt::format("the tensor is {}, but there is room for {}", type_text(from),
                                    counted(count, "element")));
    borrowed(dtype, from.sizes(), {}, data).copy_from(from);
  });
}

void gradcut_tensor_free(gradcut_tensor* tensor) { delete tensor; }

size_t gradcut_results_count(const gradcut_results* results) {
  return results == nullptr ? 0 : results->tensors.size();
}

const char* gradcut_results_name(const gradcut_results* results, size_t index) {
  return index < gradcut_results_count(results) ? results->results.names()[index].c_str() : nullptr;
}

const gradcut_tensor* gradcut_results_tensor(const gradcut_results* results, size_t index) {
  return index < gradcut_results_count(results) && results->tensors[index].tensor.defined()
             ? &results->tensors[index]
             : nullptr;
}

void gradcut_results_free(gradcut_results* results) { delete results; }
