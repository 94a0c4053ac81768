#include "base/dims.hpp"
#include "support/support.hpp"

TEST_CASE("arithmetic on dims stays symbolic, in one canonical form") {
  const gc::Dim a("a");
  const gc::Dim b("b");
  CHECK((a + 1) * (a - 1) == a * a - 1);
  CHECK(a * 6 * b / (b * 2) == 3 * a);
  CHECK(a + b - a - b == 0);
  CHECK(to_string((a + 1) / 2 * b - 3) == "((a+1)/2)*b-3");
  CHECK(gc::Dim(-7) / 2 == -4);
  CHECK((a + gc::Dim::unknown()).is_unknown());
  CHECK(gc::substitute((a + 1) / 2 * b, {{"a", 6}}) == 3 * b);
  check_error([&] { a.size(); }, {"dim a has no number"});
  check_error([&] { a / 0; }, {"divided by zero"});
  check_error([] { gc::Dim(1LL << 62) * 4; }, {"overflows"});
}

TEST_CASE("a dim is read back from its text") {
  const gc::Dim odd("past `length` + 1");
  for (const gc::Dim& dim :
       {gc::Dim(7), gc::Dim::unknown(), odd, -2 * odd * "n" + 5, (odd - 3) / (gc::Dim("n") / 2),
        gc::Dim("n") / -3, 2 * min_dim(max_dim(odd - 4, 0), "n"), broadcast_dim("n", odd)}) {
    CHECK(gc::parse_dim(to_string(dim)) == dim);
  }
  for (const char* text : {"", "2n", "a+", "(a", "`a", "a b", "99999999999999999999"}) {
    check_error([&] { gc::parse_dim(text); }, {"cannot read the dim"});
  }
}

TEST_CASE("symbolic shapes follow through ops") {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"batch", 3, "width"});
  CHECK(to_string(gc::reshape(x, {-1, "width"}).type()) == "f32[3*batch,width]");
  CHECK(to_string(gc::concat({x, x}, 2).type()) == "f32[batch,3,2*width]");
  CHECK(to_string(gc::max_pool(x, {2}).type()) == "f32[batch,3,((width-2)/2)+1]");
  CHECK(to_string((x + program.input("y", gc::f32, {"other", 1, 5})).type()) ==
        "f32[broadcast(batch,other),3,5]");
  check_error([&] { gc::reshape(x, {gc::Dim::unknown()}); }, {"unknown dim"});
}

TEST_CASE("a choice among dims keeps only those that can win") {
  const gc::Dim n("n");
  CHECK(min_dim(n, n + 1) == n);
  CHECK(max_dim(n / 2, 0) == n / 2);
  CHECK(to_string(min_dim(min_dim(n, 8), min_dim(n, 5))) == "min(5,n)");
  CHECK(substitute(max_dim(n - 4, 0), {{"n", 3}}) == 0);
  CHECK(substitute(broadcast_dim(n, "m"), {{"n", 1}, {"m", 0}}) == 0);
}
