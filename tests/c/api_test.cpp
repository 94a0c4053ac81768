#include <array>
#include <cmath>

#include "c/boundary.hpp"
#include "gradcut/gradcut.h"
#include "support/training.hpp"

namespace {

template <class T, void (*Free)(T*)>
struct Handle {
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { Free(pointer); }

  /// Frees what it had, and gives the place for another.
  T** fresh() {
    Free(std::exchange(pointer, nullptr));
    return &pointer;
  }
  operator T*() const { return pointer; }

  T* pointer = nullptr;
};
using CTensor = Handle<gradcut_tensor, gradcut_tensor_free>;
using CResults = Handle<gradcut_results, gradcut_results_free>;
using CTrainer = Handle<gradcut_trainer, gradcut_trainer_free>;

void ok(gradcut_status status) {
  REQUIRE_MESSAGE(status == GRADCUT_OK, std::string(gradcut_last_error()));
}

void refused(gradcut_status status, gradcut_status expected, const std::string& cause) {
  CHECK(status == expected);
  CHECK_MESSAGE(contains(gradcut_last_error(), cause), std::string(gradcut_last_error()));
}

gc::Tensor read(const gradcut_tensor* handle) {
  gc::Tensor tensor =
      gc::zeros(gc::Sizes(std::span(gradcut_tensor_sizes(handle), gradcut_tensor_rank(handle))));
  ok(gradcut_tensor_read(handle, GRADCUT_F32, tensor.write<float>().data(), tensor.count()));
  return tensor;
}

struct Loaded {
  Loaded() {
    gc::save(problem.model, folder / "model.onnx");
    ok(gradcut_model_load((folder / "model.onnx").c_str(), R"({"freeze": ["*.bias"]})",
                          model.fresh()));
    ok(gradcut_function_create(model, R"({"threads": 1})", function.fresh()));
    ok(gradcut_tensor_copy(GRADCUT_F32, 2, rows.sizes().begin(), rows.read<float>().data(),
                           x.fresh()));
    ok(gradcut_tensor_copy(GRADCUT_I64, 1, rows.sizes().begin(),
                           problem.tensors.at("labels").read<std::int64_t>().data(),
                           labels.fresh()));
    batch = {x, labels};
  }

  gc::Tensor state(const char* name) const {
    CTensor tensor;
    ok(gradcut_model_state(model, name, tensor.fresh()));
    return read(tensor);
  }

  TemporaryFolder folder;
  Problem problem{20};
  gc::Tensor rows = problem.tensors.at("x");
  Handle<gradcut_model, gradcut_model_free> model;
  Handle<gradcut_function, gradcut_function_free> function;
  CTensor x;
  CTensor labels;
  std::array<const gradcut_tensor*, 2> batch{};
};

}  // namespace

TEST_CASE_FIXTURE(Loaded, "a model tells what it is") {
  CHECK(gradcut_model_count(model, GRADCUT_PARAMETER) == 3);
  CHECK(std::string(gradcut_model_name(model, GRADCUT_OUTPUT, 0)) == "logits");
  CHECK(std::string(gradcut_model_type(model, GRADCUT_INPUT, 0)) == "f32[batch,5]");
  CHECK(gradcut_model_name(model, GRADCUT_INPUT, 1) == nullptr);
  CHECK(gradcut_model_count(model, 9) == 0);
  const char* json = nullptr;
  ok(gradcut_model_inspect(model, &json));
  CHECK(contains(json, "frozen on request"));
}

TEST_CASE_FIXTURE(Loaded,
                  "forward, backward and an update give what C++ does, whatever is freed first") {
  Handle<gradcut_optimiser, gradcut_optimiser_free> optimiser;
  Handle<gradcut_tape, gradcut_tape_free> tape;
  CResults outputs;
  CResults gradients;
  ok(gradcut_optimiser_create(function, R"({"optimiser": "sgd", "rate": 7})", optimiser.fresh()));
  ok(gradcut_optimiser_set_rate(optimiser, 0.5));
  ok(gradcut_function_forward(function, batch.data(), 1, outputs.fresh(), tape.fresh()));
  function.fresh();
  x.fresh();
  auto [expected, own] = gc::Function(problem.model).forward({rows});
  const gc::Tensor seed = expected[0];
  CHECK(distance(read(gradcut_results_tensor(outputs, 0)), seed) < 1e-6);

  ok(gradcut_tape_backward(tape, nullptr, 0, 1, gradients.fresh()));
  const gradcut_tensor* const given = gradcut_results_tensor(outputs, 0);
  ok(gradcut_tape_backward(tape, &given, 1, 0, gradients.fresh()));
  const gc::Results slopes = own.backward({seed});
  REQUIRE(gradcut_results_count(gradients) == 4);
  for (std::size_t i = 0; i < 4; ++i) {
    const std::string name = gradcut_results_name(gradients, i);
    const gradcut_tensor* const found = gradcut_results_tensor(gradients, i);
    CHECK((name == "first.bias" ? found == nullptr : distance(read(found), slopes[name]) < 1e-5));
  }
  ok(gradcut_optimiser_step(optimiser, gradients));
  const gc::Tensor moved = evaluate({problem.model.state("last.weight"), slopes["last.weight"]},
                                    [](const Values& v) { return v[0] - 0.5 * v[1]; });
  CHECK(distance(state("last.weight"), moved) < 1e-5);
  refused(gradcut_tape_backward(tape, nullptr, 0, 0, gradients.fresh()), GRADCUT_BAD_INPUT,
          "used up");
}

TEST_CASE_FIXTURE(Loaded, "results go to the caller's memory, and a misfit changes nothing") {
  const auto borrowing = [](gc::Tensor& tensor, gradcut_dtype dtype, CTensor& handle) {
    ok(gradcut_tensor_borrow(dtype, tensor.rank(), tensor.sizes().begin(), nullptr,
                             const_cast<void*>(tensor.device_data()), nullptr, nullptr,
                             handle.fresh()));
  };
  auto [expected, own] = gc::Function(problem.model).forward({rows});
  gc::Tensor logits = gc::zeros(expected[0].sizes(), gc::f64);
  CTensor output;
  borrowing(logits, GRADCUT_F64, output);
  ok(gradcut_function_eval_into(function, batch.data(), 1, &output.pointer, 1));
  CHECK(distance(logits.to(gc::f32), expected[0]) < 1e-6);
  refused(gradcut_function_eval_into(function, batch.data(), 1, &x.pointer, 1), GRADCUT_BAD_INPUT,
          "cannot fill f32[20,5]");
  refused(gradcut_function_eval_into(function, batch.data(), 1, nullptr, 0), GRADCUT_BAD_ARGUMENT,
          "1 output");

  Handle<gradcut_tape, gradcut_tape_free> tape;
  logits.copy_from(gc::zeros(logits.sizes()));
  ok(gradcut_function_forward_into(function, batch.data(), 1, &output.pointer, 1, tape.fresh()));
  CHECK(distance(logits.to(gc::f32), expected[0]) < 1e-6);
  const gc::Results slopes = own.backward();
  std::vector<gc::Tensor> memory(slopes.size());
  std::vector<CTensor> handles(slopes.size());
  std::vector<gradcut_tensor*> places(slopes.size());
  std::vector<std::string> names(slopes.size());
  for (std::size_t i = 1; i < places.size(); ++i) {
    names[i] = gradcut_model_name(model, GRADCUT_PARAMETER, i - 1);
    memory[i] = gc::ones(slopes[names[i]].sizes());
    borrowing(memory[i], GRADCUT_F32, handles[i]);
    places[i] = handles[i];
  }
  places[0] = output;
  refused(gradcut_tape_backward_into(tape, nullptr, 0, 0, places.data(), places.size()),
          GRADCUT_BAD_INPUT, "gradient 0 has the sizes [20,5]");
  places[0] = nullptr;
  ok(gradcut_tape_backward_into(tape, nullptr, 0, 0, places.data(), places.size()));
  for (std::size_t i = 1; i < places.size(); ++i) {
    const bool is_frozen = names[i] == "first.bias";
    CHECK(distance(memory[i], is_frozen ? gc::zeros(memory[i].sizes()) : slopes[names[i]]) < 1e-5);
  }
}

TEST_CASE_FIXTURE(Loaded, "a warm-up does the planning, and changes nothing") {
  Handle<gradcut_optimiser, gradcut_optimiser_free> optimiser;
  Handle<gradcut_real_time, gradcut_real_time_free> live;
  CTrainer trainer;
  const gc::Tensor before = state("last.weight");
  ok(gradcut_optimiser_create(function, nullptr, optimiser.fresh()));
  ok(gradcut_trainer_create(model, R"({"loss": "cross_entropy"})", trainer.fresh()));
  ok(gradcut_real_time_create(model, nullptr, live.fresh()));
  ok(gradcut_function_warm_up(function, GRADCUT_EVAL, batch.data(), 1));
  ok(gradcut_function_warm_up(function, GRADCUT_FORWARD_AND_BACKWARD, batch.data(), 1));
  ok(gradcut_optimiser_warm_up(optimiser));
  ok(gradcut_trainer_warm_up(trainer, batch.data(), 2));
  ok(gradcut_real_time_warm_up(live, batch.data(), 1));
  CHECK(same_bits(state("last.weight"), before));
  const gc::Statistics statistics = function.pointer->function->statistics();
  CHECK(statistics.plans == 2);
  CHECK(statistics.scopes_idle == 2);
  refused(gradcut_function_warm_up(function, 7, batch.data(), 1), GRADCUT_BAD_ARGUMENT, "7");
  refused(gradcut_trainer_warm_up(trainer, batch.data(), 1), GRADCUT_BAD_INPUT, "input");
}

TEST_CASE_FIXTURE(Loaded, "an optimiser resumes to the same bits") {
  Handle<gradcut_optimiser, gradcut_optimiser_free> optimiser;
  const auto steps = [&] {
    for (int i = 0; i < 3; ++i) {
      Handle<gradcut_tape, gradcut_tape_free> tape;
      CResults results;
      ok(gradcut_function_forward(function, batch.data(), 1, results.fresh(), tape.fresh()));
      ok(gradcut_tape_backward(tape, nullptr, 0, 0, results.fresh()));
      ok(gradcut_optimiser_step(optimiser, results));
    }
    return state("last.weight");
  };
  const std::string path = folder / "optimiser";
  ok(gradcut_optimiser_create(function, R"({"rate": 0.05, "beta1": 0.5})", optimiser.fresh()));
  steps();
  ok(gradcut_optimiser_save(optimiser, path.c_str()));
  const gc::Tensor last = steps();
  ok(gradcut_optimiser_create(function, nullptr, optimiser.fresh()));
  ok(gradcut_optimiser_load(optimiser, path.c_str()));
  CHECK(same_bits(steps(), last));
  ok(gradcut_optimiser_create(function, R"({"optimiser": "sgd"})", optimiser.fresh()));
  refused(gradcut_optimiser_load(optimiser, path.c_str()), GRADCUT_BAD_INPUT, "another model");
  CHECK(same_bits(state("last.weight"), last));
}

TEST_CASE_FIXTURE(Loaded, "a trainer learns, resumes to the same bits, and saves") {
  CTrainer trainer;
  const auto steps = [&](int count) {
    double loss = 0;
    for (int i = 0; i < count; ++i) ok(gradcut_trainer_step(trainer, batch.data(), 2, &loss));
    return loss;
  };
  ok(gradcut_trainer_create(model, R"({"loss": "cross_entropy", "rate": 0.05, "clip_norm": 1})",
                            trainer.fresh()));
  const double first = steps(3);
  ok(gradcut_trainer_save(trainer, (folder / "run").c_str()));
  const double last = steps(20);
  CHECK(last < first / 2);
  ok(gradcut_trainer_create(model, R"({"loss": "cross_entropy", "clip_norm": 1})",
                            trainer.fresh()));
  ok(gradcut_trainer_load(trainer, (folder / "run").c_str()));
  CHECK(steps(20) == last);
  ok(gradcut_model_save(model, (folder / "tuned.onnx").c_str()));
  CHECK(same_bits(gc::load(folder / "tuned.onnx").state("last.weight"), state("last.weight")));

  const gc::Tensor before = state("last.weight");
  ok(gradcut_tensor_copy(GRADCUT_F32, 2, rows.sizes().begin(),
                         gc::full({20, 5}, NAN).read<float>().data(), x.fresh()));
  batch[0] = x;
  refused(gradcut_trainer_step(trainer, batch.data(), 2, nullptr), GRADCUT_BAD_INPUT,
          "the loss is");
  CHECK(same_bits(state("last.weight"), before));

  // A target is never broadcast.
  ok(gradcut_trainer_create(model, R"({"loss": "mse"})", trainer.fresh()));
  ok(gradcut_tensor_copy(GRADCUT_F32, 2, gc::Sizes{20, 1}.begin(), rows.read<float>().data(),
                         labels.fresh()));
  ok(gradcut_tensor_copy(GRADCUT_F32, 2, rows.sizes().begin(), rows.read<float>().data(),
                         x.fresh()));
  batch = {x, labels};
  refused(gradcut_trainer_step(trainer, batch.data(), 2, nullptr), GRADCUT_BAD_INPUT, "[20,1]");
}

TEST_CASE("a trainer takes a final sigmoid off, and stops at a gradient that is not finite") {
  const TemporaryFolder folder;
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"batch", 1});
  program.output("p", gc::sigmoid(gc::sqrt(x * program.parameter("w", floats({1})))));
  gc::save(program, folder / "model.onnx");
  Handle<gradcut_model, gradcut_model_free> model;
  CTrainer trainer;
  ok(gradcut_model_load((folder / "model.onnx").c_str(), nullptr, model.fresh()));
  ok(gradcut_trainer_create(model,
                            R"({"loss": "binary_cross_entropy", "optimiser": "sgd", "rate": 1})",
                            trainer.fresh()));
  double loss = 0;
  const auto step = [&](float input) {
    const float label = 1;
    CTensor rows;
    CTensor labels;
    ok(gradcut_tensor_copy(GRADCUT_F32, 2, gc::Sizes{1, 1}.begin(), &input, rows.fresh()));
    ok(gradcut_tensor_copy(GRADCUT_F32, 2, gc::Sizes{1, 1}.begin(), &label, labels.fresh()));
    const std::array<const gradcut_tensor*, 2> batch{rows, labels};
    return gradcut_trainer_step(trainer, batch.data(), 2, &loss);
  };
  const auto weight = [&] {
    CTensor tensor;
    ok(gradcut_model_state(model, "w", tensor.fresh()));
    return read(tensor).item();
  };
  refused(step(0), GRADCUT_BAD_INPUT, "the gradient of w has");
  CHECK(contains(gradcut_last_error(), "sqrt"));
  CHECK(weight() == 1);
  ok(step(4));
  CHECK(loss == doctest::Approx(std::log1p(std::exp(-2.0))));
  CHECK(weight() == doctest::Approx(1 + 1 / (1 + std::exp(2.0))));
}

TEST_CASE("a whole job gives the file and the metrics that C++ does") {
  const TemporaryFolder folder;
  Problem(64).command(folder, {});
  const std::string model = folder / "model.onnx";
  const std::string data = folder / "data.npz";
  const std::string output = folder / "c.onnx";
  const char* const files = data.c_str();
  std::string said;
  CResults metrics;
  ok(gradcut_fine_tune(
      model.c_str(), &files, 1, output.c_str(),
      R"({"loss": "cross_entropy", "lora": 2, "epochs": 2})",
      [](const char* line, void* text) { *static_cast<std::string*>(text) += line; }, &said,
      metrics.fresh()));
  CHECK(contains(said, "wrote " + output));
  CHECK(gradcut_results_count(metrics) == 2);
  gc::fine_tune(model, {data}, folder / "own.onnx",
                {.loss = "cross_entropy", .lora = 2, .epochs = 2});
  CHECK(state_distance(gc::load(output), gc::load(folder / "own.onnx")) == 0);
  CHECK(state_distance(gc::load(output), gc::load(model)) > 0);

  ok(gradcut_evaluate_file(output.c_str(), &files, 1, R"({"loss": "cross_entropy"})",
                           metrics.fresh()));
  const gc::Metrics expected = gc::evaluate_file(output, {data}, {.loss = "cross_entropy"});
  REQUIRE(gradcut_results_count(metrics) == expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i)
    CHECK(read(gradcut_results_tensor(metrics, i)).item() ==
          doctest::Approx(expected.at(gradcut_results_name(metrics, i))));

  const std::string onto_data = R"({"loss": "cross_entropy", "log": ")" + data + R"("})";
  refused(gradcut_fine_tune(model.c_str(), &files, 1, output.c_str(), onto_data.c_str(), nullptr,
                            nullptr, nullptr),
          GRADCUT_BAD_INPUT, "is the data, and would be written over");
}

TEST_CASE("borrowed memory is shared, and released once") {
  std::array<float, 6> memory{1, 2, 3, 4, 5, 6};
  int released = 0;
  const auto release = [](void* count) { ++*static_cast<int*>(count); };
  CTensor tensor;
  ok(gradcut_tensor_borrow(GRADCUT_F32, 2, gc::Sizes{3, 2}.begin(), gc::Sizes{1, 3}.begin(),
                           memory.data(), release, &released, tensor.fresh()));
  memory[0] = 9;
  CHECK(Numbers(read(tensor)) == Numbers{9, 4, 2, 5, 3, 6});
  CHECK(released == 0);
  refused(gradcut_tensor_borrow(8, 0, nullptr, nullptr, memory.data(), release, &released,
                                tensor.fresh()),
          GRADCUT_BAD_ARGUMENT, "no dtype");
  CHECK(released == 2);
}

TEST_CASE_FIXTURE(Loaded, "each mistake is a status with a message") {
  CResults results;
  CTrainer trainer;
  CTensor tensor;
  float number = 0;
  refused(gradcut_function_eval(nullptr, batch.data(), 1, results.fresh()), GRADCUT_BAD_ARGUMENT,
          "the function is null");
  refused(gradcut_function_eval(function, batch.data(), 1, nullptr), GRADCUT_BAD_ARGUMENT, "null");
  refused(gradcut_function_eval(function, nullptr, 1, results.fresh()), GRADCUT_BAD_ARGUMENT,
          "null");
  refused(gradcut_function_eval(function, &batch[1], 1, results.fresh()), GRADCUT_BAD_INPUT,
          "the input x");
  refused(gradcut_tensor_read(x, GRADCUT_F32, &number, 1), GRADCUT_BAD_ARGUMENT, "f32[20,5]");
  refused(gradcut_tensor_copy(GRADCUT_F32, 1, gc::Sizes{-1}.begin(), &number, tensor.fresh()),
          GRADCUT_BAD_INPUT, "-1");
  refused(gradcut_tensor_copy(GRADCUT_U8, 1, gc::Sizes{std::int64_t{1} << 52}.begin(), &number,
                              tensor.fresh()),
          GRADCUT_OUT_OF_MEMORY, "bytes");
  refused(gradcut_model_state(model, "last.wieght", tensor.fresh()), GRADCUT_BAD_INPUT,
          "did you mean last.weight");
  refused(gradcut_model_set_state(model, "last.weight", x), GRADCUT_BAD_INPUT, "f32[16,3]");
  refused(gradcut_trainer_create(model, R"({"loss": "mse", "momentum": 0.9})", trainer.fresh()),
          GRADCUT_BAD_INPUT, "momentum");
  refused(gradcut_trainer_create(model, R"({"loss": "mse", "rate": "high"})", trainer.fresh()),
          GRADCUT_BAD_INPUT, "rate must be a number");
  refused(gradcut_trainer_create(model, "[1", trainer.fresh()), GRADCUT_BAD_INPUT, "the settings");
  refused(gradcut_trainer_create(model, nullptr, trainer.fresh()), GRADCUT_BAD_INPUT,
          "cross_entropy");
  refused(gradcut_model_load((folder / "absent.onnx").c_str(), nullptr, model.fresh()),
          GRADCUT_BAD_INPUT, "absent.onnx");
  CHECK(model.pointer == nullptr);
}

TEST_CASE("a call is cancelled for as long as the host says so") {
  const Loaded loaded;
  CResults outputs;
  std::int32_t stop = 1;
  gradcut_cancel_when([](void* flag) { return *static_cast<std::int32_t*>(flag); }, &stop);
  refused(gradcut_function_eval(loaded.function, loaded.batch.data(), 1, outputs.fresh()),
          GRADCUT_CANCELLED, "cancelled");
  gradcut_cancel_when(nullptr, nullptr);
  ok(gradcut_function_eval(loaded.function, loaded.batch.data(), 1, outputs.fresh()));
}
