// Any one allocation may fail. This replaces operator new, to fail each in turn and count the rest.
#include <cstdlib>
#include <new>

#include "support/support.hpp"

namespace {

/// The allocation that brings it to zero fails.
std::int64_t countdown = 0;
std::int64_t alive = 0;

}  // namespace

void* operator new(std::size_t bytes) {
  void* const memory = --countdown == 0 ? nullptr : std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  ++alive;
  return memory;
}

void operator delete(void* memory) noexcept {
  alive -= memory == nullptr ? 0 : 1;
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }

namespace {

gc::Program looping() {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"n"});
  const gc::Value w = program.parameter("w", floats({0.5F}));
  const gc::Value y = gc::while_loop(
      {x}, [](const Values& carry) { return gc::sum(carry[0]) > 1; },
      [&](const Values& carry) { return Values{carry[0] * w}; })[0];
  program.output("loss", gc::sum(y * y));
  return program;
}

/// Has `call` fail at one allocation after another. Each time the weight must be as it was, the
/// next call must give the right numbers, and nothing may be left.
void fail_each(const std::function<gc::Program()>& make,
               const std::function<gc::Tensor(const gc::Function&)>& call) {
  const Numbers expected = call(gc::Function(make(), {.threads = 1}));
  std::int64_t failures = 0;
  // Planning makes thousands. All of the last, which belong to the run itself, are tried.
  countdown = 0;
  const auto count = [&] {
    const gc::Function f(make(), {.threads = 1});
    const std::int64_t start = countdown;
    call(f);
    return start - countdown;
  }();
  for (std::int64_t number = 1; number <= count; number += number + 300 < count ? 7 : 1) {
    const std::int64_t before = alive;
    bool is_right = true;
    {
      const gc::Function f(make(), {.threads = 1});
      gc::Tensor result;
      countdown = number;
      try {
        result = call(f);
      } catch (const std::exception&) {
        ++failures;
        is_right = f.state("w").item() == 0.5 && f.statistics().scopes_leased == 0;
        result = call(f);
      }
      countdown = 0;
      is_right &= Numbers(result) == expected;
    }
    const std::int64_t leaked = alive - before;
    REQUIRE_MESSAGE((is_right && leaked == 0), "allocation ", number, " of ", count, " leaked ",
                    leaked);
  }
  CHECK(failures > 300);
}

}  // namespace

TEST_CASE(
    "a failed allocation in forward or backward leaves the Function usable, and leaks nothing") {
  const gc::Tensor x = floats({3, 4});
  fail_each(looping, [&](const gc::Function& f) {
    return f.forward({x}).tape.backward(gc::Arguments::ones(), gc::Retain::yes)["w"];
  });
}

TEST_CASE("a failed allocation in a whole step changes no state") {
  const gc::Tensor x = floats({3, 4});
  fail_each([] { return gc::training_step(looping(), gc::SGD{.momentum = 0.9}); },
            [&](const gc::Function& f) {
              f.run({x});
              return f.state("w");
            });
}
