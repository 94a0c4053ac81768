// The fuzzers' targets on a few seeded changes of each seed. `scripts/fuzz` searches much further.
#include "fuzz/mutations.hpp"
#include "fuzz/seeds.hpp"
#include "fuzz/targets.hpp"
#include "support/support.hpp"

TEST_CASE("a changed file is taken, or refused with an Error") {
  for (const std::string& target : fuzz::target_names()) {
    CAPTURE(target);
    const std::vector<std::string> seeds = fuzz::seeds_for(target);
    const std::size_t tries = target == "checkpoint" ? 200 : 2000;
    std::size_t taken = 0;
    for (std::size_t number = 0; number < tries; ++number) {
      CAPTURE(number);
      std::string bytes = fuzz::mutated(target, seeds[number % seeds.size()], number);
      if (number % 2 == 0) bytes = fuzz::mutated(target, std::move(bytes), number / 2 + tries);
      REQUIRE_NOTHROW(taken += fuzz::feed(target, bytes) ? 1 : 0);
    }
    CHECK(taken > 0);
    CHECK(taken < tries);
  }
}
