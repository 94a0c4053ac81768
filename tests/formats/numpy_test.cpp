// .npy and .npz files.

#include "support/support.hpp"

namespace {

using namespace std::string_literals;

std::string npy(const std::string& header, const std::string& data, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + data;
}

gc::Tensor read(const std::string& bytes) {
  const TemporaryFolder folder;
  return gc::load_tensor(folder.write("a.npy", bytes));
}

}  // namespace

TEST_CASE("an array may have any order, endianness and version, or no dims") {
  const gc::Tensor turned = read(npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n",
                                     "\0\1\0\2\0\3\0\4\0\5\xFF\xFE"s));
  CHECK(to_string(turned) == "i16[2,3] {1, 3, 5, 2, 4, -2}");
  CHECK(same_bits(
      read(npy("{'shape': (), 'fortran_order': False, 'descr': '<f4'}", "\0\0\xC0\x3F"s, 2)),
      gc::scalar(1.5F)));
  CHECK(read(npy("{'descr': '|b1', 'fortran_order': False, 'shape': (0L, 4L)}", "")).sizes() ==
        gc::Sizes{0, 4});
}

TEST_CASE("what is no array of numbers is refused, with the cause") {
  check_error([] { read(npy("{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", "x")); },
              {"a.npy", "|O"});
  check_error(
      [] { read(npy("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (1,)}", "abcd")); },
      {"records"});
  check_error([] { read(npy("{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}", "abcd")); },
              {"truncated", "f32[2]"});
  check_error([] { read("1,2,3\n"); }, {"not an .npy file"});
  check_error([] { gc::load_tensors("data.csv"); }, {".npz or .safetensors"});
}

TEST_CASE("an archive gives its tensors back, compressed or not") {
  const TemporaryFolder folder;
  const std::map<std::string, gc::Tensor> tensors{
      {"a/b c", gc::Random(1).normal({3, 2}).transpose()},
      {"naught", gc::zeros({1000}, gc::f16)},
      {"flag", gc::scalar(true)},
      {"none", gc::zeros({0}, gc::u64)}};
  for (const gc::Compress compress : {gc::Compress::no, gc::Compress::yes}) {
    gc::save_tensors(tensors, folder / "t.npz", compress);
    CHECK((folder.read("t.npz").size() < 2000) == (compress == gc::Compress::yes));
    const auto loaded = gc::load_tensors(folder / "t.npz");
    REQUIRE(loaded.size() == tensors.size());
    for (const auto& [name, tensor] : tensors) CHECK(same_bits(loaded.at(name), tensor));
  }
  check_error([&] { gc::save_tensors({{"x", gc::zeros({1}, gc::bf16)}}, folder / "t.npz"); },
              {"NumPy has no bf16"});
  CHECK(gc::load_tensors(folder / "t.npz").size() == tensors.size());
}

TEST_CASE("an archive that is cut short or damaged never gives other numbers") {
  const TemporaryFolder folder;
  const gc::Tensor x = floats({1, 2, 3});
  for (const gc::Compress compress : {gc::Compress::no, gc::Compress::yes}) {
    gc::save_tensors({{"x", x}}, folder / "t.npz", compress);
    const std::string bytes = folder.read("t.npz");
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      check_error([&] { gc::load_tensors(folder.write("t.npz", bytes.substr(0, at))); }, {"t.npz"});
      std::string damaged = bytes;
      damaged[at] = static_cast<char>(damaged[at] ^ 0x11);
      try {
        const auto loaded = gc::load_tensors(folder.write("t.npz", damaged));
        CHECK(same_bits(loaded.at("x"), x));
      } catch (const gc::Error& error) {
        CHECK(contains(error.what(), "t.npz"));
      }
    }
  }
}
