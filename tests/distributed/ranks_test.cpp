// Data parallelism, with threads for ranks.
#include <algorithm>
#include <barrier>
#include <cstring>
#include <future>

#include "support/training.hpp"

namespace {

/// What the ranks share.
struct Meeting {
  explicit Meeting(int count) : barrier(count), places(count) {}

  std::barrier<> barrier;
  std::vector<void*> places;
};

class ThreadCluster final : public gc::Cluster {
 public:
  ThreadCluster(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(meeting_.places.size()); }
  void sum(std::span<float> numbers) override {
    ++buckets;
    sum_up(numbers);
  }
  void sum(std::span<double> numbers) override { sum_up(numbers); }
  void broadcast(std::span<std::byte> bytes, int from) override {
    show(bytes.data());
    if (from != rank_) std::memcpy(bytes.data(), meeting_.places[from], bytes.size());
    meeting_.barrier.arrive_and_wait();
  }

  std::atomic<int> buckets = 0;

 private:
  void show(void* place) {
    meeting_.places[rank_] = place;
    meeting_.barrier.arrive_and_wait();
  }
  template <class T>
  void sum_up(std::span<T> numbers) {
    show(numbers.data());
    std::vector<T> total(numbers.size());
    for (void* place : meeting_.places) {
      for (std::size_t i = 0; i < total.size(); ++i) total[i] += static_cast<T*>(place)[i];
    }
    meeting_.barrier.arrive_and_wait();
    std::ranges::copy(total, numbers.begin());
  }

  Meeting& meeting_;
  int rank_;
};

/// The program of each rank, and the log of the first.
std::pair<std::vector<gc::Program>, gc::History> train_on(int ranks, const Problem& problem,
                                                          const gc::TrainOptions& options) {
  Meeting meeting(ranks);
  std::vector<gc::Program> programs(ranks);
  std::vector<std::future<gc::History>> runs;
  for (int rank = 0; rank < ranks; ++rank) {
    programs[rank] = problem.objective();
    if (rank > 0)
      programs[rank].state("first.bias").copy_from(gc::zeros({16}));  // it takes the first's
    gc::TrainOptions own = options;
    if (ranks > 1) own.cluster = std::make_shared<ThreadCluster>(meeting, rank);
    if (rank + 1 < ranks) own.callbacks = {};
    runs.push_back(std::async(std::launch::async, [&, rank, own] {
      return gc::train(programs[rank], problem.data(), own);
    }));
  }
  const gc::History history = runs[0].get();
  for (int rank = 1; rank < ranks; ++rank) runs[rank].get();
  return {programs, history};
}

}  // namespace

TEST_CASE("ranks match one process on the same batches, with shards that are uneven or empty") {
  const Problem problem(44);  // the last batch has 2 rows
  for (const std::int64_t accumulate : {1, 2}) {
    gc::TrainOptions options{.step = {.clip_norm = 0.5, .average = 0.5},
                             .epochs = 2,
                             .batch = 7,
                             .accumulate = accumulate,
                             .validation = problem.data()};
    const auto [alone, log] = train_on(1, problem, options);
    for (const int ranks : {2, 3, 4}) {
      for (const bool shards : {false, true}) {
        options.shard_optimiser = shards;
        const auto [programs, history] = train_on(ranks, problem, options);
        CHECK(state_distance(programs[0], alone[0]) < 1e-6);
        CHECK(state_distance(programs[0], programs.back()) == 0);
        CHECK(history.records.back().training.at("loss") ==
              doctest::Approx(log.records.back().training.at("loss")));
        CHECK(history.records.back().validation.at("loss") ==
              doctest::Approx(log.records.back().validation.at("loss")));
      }
    }
  }
}

TEST_CASE("one rank interrupts all, and a sharded checkpoint resumes on any number") {
  const Problem problem(44);
  const TemporaryFolder folder;
  gc::TrainOptions options{
      .optimiser = gc::Adam{.rate = 0.01}, .epochs = 2, .batch = 8, .shard_optimiser = true};
  const gc::Program straight = train_on(1, problem, options).first[0];
  options.checkpoint = folder / "run";
  options.resume = true;
  options.callbacks = {[](const gc::Progress& progress) { return progress.step < 4; }};
  CHECK(train_on(4, problem, options).second.end == gc::History::End::interrupted);
  options.callbacks = {};
  CHECK(state_distance(train_on(2, problem, options).first[0], straight) < 1e-6);
}

TEST_CASE("a bucket is sent while backward goes on") {
  gc::Program program;
  gc::Value y = program.input("x", gc::f32, {"batch", 1024});
  for (const char* name : {"a", "b", "c"})
    y = gc::tanh(gc::matmul(y, program.parameter(name, gc::zeros({1024, 1024}))));
  program.output("loss", gc::mean(y));
  Meeting meeting(1);
  const auto cluster = std::make_shared<ThreadCluster>(meeting, 0);
  std::string last;
  gc::TrainOptions options{.cluster = cluster};
  options.options.after_pass = [&](gc::Part, const std::string&, const gc::Program& after) {
    last = to_string(after);
  };
  gc::train(program, gc::dataset({{"x", gc::ones({2, 1024})}}), options);
  CHECK(cluster->buckets >= 3);
  CHECK(last.find("gradcut.send") < last.rfind("matmul"));
}
