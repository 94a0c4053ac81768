// A small case of each fault that the fuzzers have found.
#include "fuzz/targets.hpp"
#include "support/models.hpp"

TEST_CASE("a batch norm that is to train needs its statistics") {
  const onnx::Model model = node_model("BatchNormalization", {gc::ones({2, 1}), floats({1})});
  check_error([&] { onnx::import_model(model, {.training = true}); }, {"is missing"});
}

TEST_CASE("a checkpoint whose step has no element is refused") {
  const TemporaryFolder folder;
  fuzz::train_from(folder / "checkpoint", 1);
  gc::Batch tensors = gc::load_checkpoint(folder / "checkpoint");
  tensors["training.step"] = gc::zeros({0}, gc::i64);
  gc::save_checkpoint(tensors, folder / "checkpoint");
  check_error([&] { fuzz::train_from(folder / "checkpoint", 2); }, {"cannot resume", "damaged"});
}

TEST_CASE("a pool whose window is far larger than memory needs none for it") {
  const Body pool = [](const Values& x) {
    return gc::max_pool(x[0], {1 << 24}, {.padding = {1 << 23}});
  };
  CHECK(Numbers(evaluate({floats({1, 4, 3, 2}, {1, 1, 2, 2})}, pool)) == Numbers{4});
}

TEST_CASE("a baked batch that no tensor could have is refused") {
  onnx::Model model = node_model("Cos", {floats({1})});
  onnx::ValueInfo& input = model.graph.inputs.at(0);
  input = onnx::make_value_info(input.name, gc::f32, {std::int64_t{1} << 62});
  check_error([&] { onnx::import_model(model, {.free_batch = true}); }, {"4611686018427387904"});
}

TEST_CASE("a convolution whose windows hold only padding gives zeros") {
  const Body conv = [](const Values& x) {
    return gc::conv(x[0], x[1], {}, {.stride = {4}, .padding = {2}});
  };
  const Tensors inputs{gc::ones({3, 4, 1}), gc::ones({7, 4, 2})};
  CHECK(same_bits(evaluate(inputs, conv), gc::zeros({3, 7, 1})));
  const gc::Results gradients = gradients_of(inputs, conv);
  for (std::size_t i = 0; i < 2; ++i)
    CHECK(gradients[i].to_vector() == gc::zeros(inputs[i].sizes()).to_vector());
}

TEST_CASE("an empty tensor takes no time, however long its other dims are") {
  constexpr std::int64_t vast = std::int64_t{1} << 50;
  const Tensors inputs{gc::zeros({0, vast}), gc::zeros({vast, 0}), gc::zeros({0}, gc::i64)};
  for (const Body& body :
       std::vector<Body>{[](const Values& x) { return gc::cumsum(x[0], 0); },
                         [](const Values& x) { return gc::softmax(x[1], 1); },
                         [](const Values& x) { return gc::concat({x[1], x[1]}, 1); },
                         [](const Values& x) { return gc::matmul(x[0], x[1]); },
                         [](const Values& x) { return gc::gather(x[1], x[2], 1); }})
    CHECK(evaluate(inputs, body).count() == 0);
}
