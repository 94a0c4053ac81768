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

TEST_CASE("a pool whose window is far larger than memory is refused") {
  const Body pool = [](const Values& x) {
    return gc::max_pool(x[0], {1 << 24}, {.padding = {1 << 23}});
  };
  check_error([&] { evaluate({gc::ones({1, 1, 2, 2})}, pool); }, {"out of memory"});
}
