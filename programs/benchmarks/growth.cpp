// How time and memory grow with a job: each runs in a process of its own, at a usual size and at
// ten times that.
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <gradcut/gradcut.hpp>

#include "benchmarks/timing.hpp"

namespace {

namespace gc = gradcut;

struct Job {
  const char* name;
  std::int64_t size;
  const char* file;
  void (*write)(std::int64_t size, const std::string& path);
  void (*work)(const std::string& path);
};

template <class Layer>
void write_model(std::int64_t layers, std::int64_t width, const std::string& path,
                 const Layer& layer) {
  gc::Program program;
  gc::Value h =
      program.input("x", gc::f32, {8, width}) * program.parameter("first", gc::ones({width}));
  for (std::int64_t i = 0; i < layers; ++i) h = layer(program, h, "w" + std::to_string(i));
  program.output("loss", gc::mean(h));
  gc::save(program, path);
}

void write_ops(std::int64_t ops, const std::string& path) {
  write_model(ops / 2, 16, path,
              [](gc::Program&, const gc::Value& h, const std::string&) { return h + gc::sin(h); });
}

void write_weights(std::int64_t count, std::int64_t width, const std::string& path) {
  gc::Random random(0);
  write_model(
      count, width, path, [&](gc::Program& program, const gc::Value& h, const std::string& name) {
        return gc::tanh(
            gc::matmul(h, program.parameter(name, random.uniform({width, width}, -0.1, 0.1))));
      });
}

void take_a_step(const std::string& path) {
  const gc::Program model = gc::load(path);
  gc::Function(gc::training_step(model, gc::Adam{}))
      .run({gc::ones(gc::to_sizes(model.inputs()[0].shape()))});
  gc::save(model, path);
}

void write_rows(std::int64_t rows, const std::string& path) {
  std::ofstream file(path);
  file << "x,y\n";
  for (std::int64_t row = 0; row < rows; ++row)
    file << fmt::format("{}.25,{}.5\n", row % 7, row % 11);
}

void take_an_epoch(const std::string& path) {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f64, {"batch"});
  program.output("loss", gc::mse_loss(x * program.parameter("w", gc::ones({}, gc::f64)),
                                      program.input("y", gc::f64, {"batch"})));
  gc::train(program, gc::dataset(gc::load_csv(path).columns));
}

/// Runs `work` in a child process, and returns its seconds and its peak memory in megabytes.
std::pair<double, double> in_a_process(const std::function<void()>& work) {
  rusage usage{};
  int status = 0;
  const double seconds = timing::seconds_of([&] {
    if (fork() == 0) {
      work();
      _exit(0);
    }
    wait3(&status, 0, &usage);
  });
  if (status != 0) throw std::runtime_error("a job failed");
  return {seconds, static_cast<double>(usage.ru_maxrss) / 1e3};
}

}  // namespace

int main() try {
  const std::array<Job, 5> jobs{
      {{"ops, as ONNX", 5000, "ops.onnx", write_ops, take_a_step},
       {"ops, as JSON", 5000, "ops.json", write_ops, take_a_step},
       {"weights of 16 x 16", 1000, "many.onnx",
        [](std::int64_t n, const std::string& path) { write_weights(n, 16, path); }, take_a_step},
       {"weights of 4 MB", 10, "large.onnx",
        [](std::int64_t n, const std::string& path) { write_weights(n, 1024, path); }, take_a_step},
       {"rows of CSV", 500000, "rows.csv", write_rows, take_an_epoch}}};
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("gradcut-growth-{}", getpid());
  std::filesystem::create_directory(folder);
  for (const Job& job : jobs) {
    for (const std::int64_t size : {job.size, 10 * job.size}) {
      in_a_process([&] { job.write(size, folder / job.file); });
      const auto [seconds, megabytes] = in_a_process([&] { job.work(folder / job.file); });
      fmt::print("{:>8} {:20} {:7.2f} s {:7.0f} MB\n", size, job.name, seconds, megabytes);
      static_cast<void>(std::fflush(stdout));
    }
  }
  std::filesystem::remove_all(folder);
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
