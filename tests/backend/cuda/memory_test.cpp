// Tensors, streams and devices.

#include "backend/cuda/on_gpu.hpp"

namespace {

gc::Program scaling(const gc::Tensor& weight) {
  gc::Program program;
  program.output("y", gc::sum(program.parameter("w", weight) * program.input("x", gc::f32, {"n"})));
  return program;
}

}  // namespace

TEST_CASE("a tensor on a GPU can be viewed, converted, read and written") {
  gc::Tensor x = floats({1, 2, 3, 4, 5, 6}, {2, 3}).to(gpu);
  const gc::Tensor turned = x.transpose().to(gc::i32);
  CHECK(turned.device() == gpu);
  CHECK(to_string(turned) == "i32[3,2] {1, 4, 2, 5, 3, 6}");
  x.slice(1, 0, 3, 2).copy_from(floats({-1, -3, -4, -6}, {2, 2}));
  x.write<float>()[1] = 20;
  CHECK(Numbers(x.clone()) == Numbers{-1, 20, -3, -4, 5, -6});
  CHECK(gc::zeros({0, 3}).to(gpu).clone().to_vector().empty());
  const gc::Tensor large = gc::Random(1).normal({5000001});
  CHECK(same_bits(large.to(gpu).clone(), large));
}

TEST_CASE("state stays on the GPU, and host and GPU each see what the other wrote") {
  gc::Tensor w = floats({1, 2});
  const gc::Program step = gc::training_step(scaling(w), gc::SGD{.rate = 1});
  const gc::Function on_gpu(step, {.device = gpu});
  const gc::Function on_cpu(step, {.device = {}});
  const Tensors x{floats({1, 10})};
  for (int i = 0; i < 3; ++i) on_gpu.run(x);
  CHECK(Numbers(w) == Numbers{-2, -28});
  on_gpu.run(x);
  on_cpu.run(x);
  on_gpu.run(x);
  w.write<float>()[0] += 100;
  CHECK(on_gpu.run(x)[0].item() == 95 - 580);
  const TemporaryFolder folder;
  gc::save(step, folder / "step.json");
  CHECK(Numbers(gc::load(folder / "step.json").state("w")) == Numbers{94, -68});
}

TEST_CASE("the caller's own memory and stream") {
  cuda::Gpu& own = cuda::Gpu::of(gpu);
  const std::shared_ptr<std::byte> memory = own.allocate(4 * sizeof(float));
  gc::Tensor all = gc::Tensor::borrow(gpu, memory.get(), gc::f32, {4});
  CHECK(all.device_data() == memory.get());
  check_error([&] { all.write<float>(); }, {"copy_from"});
  for (const bool is_legacy : {false, true}) {
    all.copy_from(floats({1, 2, 3, 4}));
    gc::Tensor loss;
    {
      const std::shared_ptr<CUstream_st> stream = is_legacy ? nullptr : own.make_stream();
      const gc::Function step(gc::training_step(scaling(all.slice(0, 0, 2)), gc::SGD{.rate = 1}),
                              {.device = gpu, .cuda = {.stream = stream.get()}});
      for (int i = 0; i < 3; ++i) step.run({all.slice(0, 2, 4)});
      {
        const cuda::Gpu::ContextGuard use(own);
        CHECK(cuda::driver().cuMemsetD8Async(cuda::as_address(memory.get()) + 12, 0, 4,
                                             stream.get()) == CUDA_SUCCESS);
      }
      loss = step.run({all.slice(0, 2, 4)})[0];
      CHECK(step.statistics().replays == 3);
    }
    CHECK(loss.item() == -24);
    CHECK(Numbers(all) == Numbers{-11, -10, 3, 0});
    CHECK(gc::Tensor::borrow(gpu, const_cast<void*>(loss.device_data()), gc::f32, {}).item() ==
          -24);
  }
}

TEST_CASE("two parameters that borrow the same memory are refused") {
  const std::shared_ptr<std::byte> memory = cuda::Gpu::of(gpu).allocate(2 * sizeof(float));
  const auto borrowed = [&] { return gc::Tensor::borrow(gpu, memory.get(), gc::f32, {2}); };
  gc::Program program;
  program.output("y",
                 gc::sum(program.parameter("a", borrowed()) * program.parameter("b", borrowed())));
  const gc::Function step(gc::training_step(program, gc::SGD{}), {.device = gpu});
  check_error([&] { step.run({}); }, {"share memory"});
}

TEST_CASE("Functions on different streams take turns with the tensors that they share") {
  const std::shared_ptr<CUstream_st> stream = cuda::Gpu::of(gpu).make_stream();
  const gc::Function model(scaling(floats({1, 2})),
                           {.device = gpu, .cuda = {.stream = stream.get()}});
  gc::Updater updater(model, gc::SGD{.rate = 1}, {.device = gpu});
  for (int i = 1; i <= 5; ++i) updater.step(model.forward({gc::full({2}, i)}).tape.backward());
  CHECK(Numbers(model.state("w")) == Numbers{-14, -13});
}

TEST_CASE("each GPU can be chosen, and takes the tensors of another") {
  const std::vector<gc::Device> devices = gc::cuda_devices();
  const gc::Program step = gc::training_step(scaling(floats({0, 0})), gc::SGD{.rate = 1});
  for (const gc::Device device : devices)
    CHECK(gc::Function(step, {.device = device}).run({floats({1, 2}).to(gpu)})[0].device() ==
          device);
  CHECK(step.state("w").to_vector()[1] == -2.0 * static_cast<double>(devices.size()));
  check_error([&] { gc::Function(step, {.device = gc::Device("cuda:99")}); },
              {"cannot use cuda:99", "finds " + std::to_string(devices.size()) + " GPU"});
}

TEST_CASE("out of memory gives the sizes, and leaves the Function usable") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"n"});
  program.output("y", gc::sum(gc::softmax(gc::unsqueeze(x, {1}) * x)));
  const gc::Function f(program, {.device = gpu});
  check_error([&] { f.run({gc::ones({1 << 20})}); },
              {"cuda:0 is out of memory", "cannot allocate 8796", "free of"});
  CHECK(f.run({gc::ones({4})})[0].item() == 4);
}

TEST_CASE("an offset beyond 32 bits reaches its element") {
  constexpr std::int64_t far = (std::int64_t{1} << 31) + 5;
  const std::shared_ptr<std::byte> memory = cuda::Gpu::of(gpu).allocate(far + 1);
  const gc::Tensor x = gc::Tensor::borrow(gpu, memory.get(), gc::u8, {far + 1});
  x.slice(0, 0, gc::to_end, far).copy_from(ints({7, 9}));
  const gc::Function f(program_of({x},
                                  [](const Values& in) {
                                    return gc::gather(
                                        in[0], gc::arange_like(gc::slice(in[0], 0, 0, 2), 0) - 1);
                                  }),
                       {.device = gpu, .cuda = {.graphs = false}});
  CHECK(Numbers(f.run({x})[0]) == Numbers{9, 7});
}

TEST_CASE(
    "a bad index is reported at the next synchronisation, and no state is updated until then") {
  gc::Program program;
  program.output("y", gc::sum(gc::gather(program.parameter("w", floats({1, 2})),
                                         program.input("i", gc::i64, {1}))));
  const gc::Function step(gc::training_step(program, gc::SGD{.rate = 1}), {.device = gpu});
  for (const std::int64_t index : {0, 0, 0, 7, 9, 1}) step.run({ints({index})});
  check_error([&] { step.synchronise(); },
              {"gather at memory_test.cpp", "the index 7 is out of range for axis 0 of f32[2]"});
  CHECK(Numbers(step.state("w")) == Numbers{-2, 2});
  const gc::Results bad = step.run({ints({-3})});
  check_error([&] { bad[0].item(); }, {"the index -3"});
  step.run({ints({1})});
  CHECK(Numbers(step.state("w")) == Numbers{-2, 1});
}

TEST_CASE("what has no kernel is refused, unless it may run on the host") {
  gc::register_op({.name = "home.twice",
                   .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
                   .kernel =
                       [](gc::KernelCall& call) {
                         call.outputs[0].as<float>()[0] = 2 * call.inputs[0].as<float>()[0];
                       },
                   .stops_gradient = true});
  const Tensors x{floats({3})};
  const gc::Program program = program_of(
      x, [](const Values& in) { return gc::apply("home.twice", {in[0] + 1})[0] * in[0]; });
  check_error([&] { gc::Function(program, {.device = gpu}).run(x); },
              {"home.twice", "cuda.host_ops"});
  const gc::Function f(program, {.device = gpu, .cuda = {.host_ops = true}});
  for (int i = 0; i < 3; ++i) CHECK(f.run(x)[0].item() == 24);
  CHECK(f.statistics().captures == 0);
  check_error([&] { gc::Function(program, {.device = gpu, .checked = gc::CheckedMode{}}); },
              {"checked mode"});
}
