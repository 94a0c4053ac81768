// Data files, and checkpoints as files.
#include <algorithm>

#include "support/support.hpp"

namespace {

gc::Table table_of(const std::string& text, const gc::CsvOptions& options = {}) {
  const TemporaryFolder folder;
  return gc::load_csv(folder.write("rows.csv", text), options);
}

std::string utf16(const std::string& text, bool is_big_endian) {
  std::string wide = is_big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char c : text) wide += is_big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return wide;
}

}  // namespace

TEST_CASE("CSV as people save it gives the clean file's table") {
  const std::string clean = "size,mass,kind\n1.5,-20,oak\n0.25,3e2,elm\n2,7,oak\n";
  for (const std::string& text :
       Names{clean, "size;mass;kind\r\n1,5;-20;oak\r\n0,25;3e2;elm\r\n2;7;oak",
             "size\tmass\tkind\r1,5\t-20\toak\r0,25\t300\telm\r2\t+7\toak\r",
             "\"size\",\"mass\",\"kind\"\n\"1,5\",\"-20\",\"oak\"\n\"0,25\",300,elm\n2,7,oak\n",
             "\xEF\xBB\xBF" + clean, utf16(clean, false), utf16(clean, true),
             "\n\nsize, mass, kind\n\n1.5, -20, oak \n,,\n0.25,300,elm\n2,7,oak\n\n",
             "Trees of the park\nas of May, roughly\n\n" + clean, "Trees,,\n,,\n" + clean,
             "sep=|\nsize|mass|kind\n1.5|-20|oak\n0.25|300|elm\n2|7|oak\n",
             ",size,mass,kind,\n0,1.5,-20,oak,\n1,0.25,300,elm,\n2,2,7,oak,\n"}) {
    CAPTURE(text);
    const gc::Table table = table_of(text);
    REQUIRE(table.names == Names{"size", "mass", "kind"});
    CHECK(Numbers(table.columns.at("size")) == Numbers{1.5, 0.25, 2});
    CHECK(Numbers(table.columns.at("mass")) == Numbers{-20, 300, 7});
    CHECK(Numbers(table.columns.at("kind")) == Numbers{1, 0, 1});
    CHECK(table.classes.at("kind") == Names{"elm", "oak"});
  }
  CHECK(table_of("1,2\n3,4\n").names == Names{"1", "2"});
  CHECK(table_of("a,b\n1,\"x \"\"y\"\",\nz\"\n").classes.at("b") == Names{"x \"y\",\nz"});
}

TEST_CASE("a bad or missing cell is reported by row and column") {
  const auto refuse = [](const std::string& text, const Names& words) {
    check_error([&] { table_of(text); }, words);
  };
  refuse("a,b\n1,2\n\n3,\n", {"rows.csv", "row 4, column 2 (b) has no value"});
  refuse("a,b\n1,2\nNA,4\n", {"row 3, column 1 (a) has no value, but NA"});
  refuse("a,b\n1,2\n3,4 kg\n5,6\n", {"row 3, column 2 (b)", "4 kg"});
  refuse("a;b\n1,5;2\n2,5;3.5\n", {"row 3, column 2", "decimal comma"});
  refuse("a;b\n1;1.537,07\n2;2.100,50\n", {"row 2, column 2", "1.537,07"});
  refuse("a,b\n1,1 537\n2,12%\n", {"row 2, column 2", "no number"});
  refuse("a,b\n1,2\n3\n4,5\n", {"row 3 has 1 cell"});
  refuse("a,b\n1,2\n\"3,4\n", {"row 3", "never closed"});
  refuse("a,b\n", {"no rows"});
  refuse("a,a\n1,2\n", {"two columns are named a"});
  CHECK(table_of("a,note\n1,\n2,fine\n", {.columns = {"a"}}).names == Names{"a"});
  check_error([] { table_of("a,b\n1,ash\n", {.classes = {{"b", {"oak"}}}}); },
              {"row 2, column 2", "ash", "oak"});
}

TEST_CASE("what could be read two ways is refused until an option says which") {
  const std::string grouped = "a;b\n1,234;5\n22,500;6\n";
  check_error([&] { table_of(grouped); }, {"1,234", "thousands"});
  CHECK(Numbers(table_of(grouped, {.decimal = ','}).columns.at("a")) == Numbers{1.234, 22.5});
  check_error([] { table_of("x,2\n1,2\n3,4\n"); }, {"row 1 could be a header"});
  check_error([] { table_of("0,1\n5,6\n"); }, {"row 1 could be a header"});
  CHECK(table_of("0,1\n5,6\n", {.header = false}).columns.at("1").count() == 2);
  check_error([] { table_of("x\n1,5\n2,5\n"); }, {"row 1", "commas are decimal"});
  CHECK(Numbers(table_of("x\n1,5\n2,5\n", {.delimiter = ';'}).columns.at("x")) ==
        Numbers{1.5, 2.5});
}

TEST_CASE("tensor files are mapped, and a write does not reach them") {
  const TemporaryFolder folder;
  const gc::Tensor x = floats({1, 2, 3, 4, 5, 6}, {3, 2});
  gc::save_tensor(x, folder / "x.npy");
  gc::save_tensors({{"", x}}, folder / "x.safetensors");
  gc::save_tensors({{"", x}}, folder / "x.npz");
  folder.write("x-idx2-ubyte", std::string("\0\0\x08\x02\0\0\0\x03\0\0\0\x02\1\2\3\4\5\6", 18));
  for (const std::string& name : folder.files()) {
    gc::Tensor mapped = gc::map_tensors(folder / name).at("");
    CHECK(Numbers(gc::dataset({{"x", mapped}})->read(gc::Ints{2, 0}, 0).at("x")) ==
          Numbers{5, 6, 1, 2});
    mapped.copy_from(gc::zeros({3, 2}));
    CHECK(Numbers(gc::map_tensors(folder / name).at("")) == Numbers(x));
  }
}

TEST_CASE("a file of a terabyte gives its rows") {
  const TemporaryFolder folder;
  const std::string header =
      "{'descr': '<f4', 'fortran_order': False, 'shape': (268435456, 1024), }";
  const std::string path =
      folder.write("huge.npy", std::string("\x93NUMPY\1\0\x76\0", 10) + header +
                                   std::string(117 - header.size(), ' ') + '\n');
  std::filesystem::resize_file(path,
                               128 + (std::uintmax_t{1} << 40));  // a hole, which takes no room
  const gc::Data data = gc::dataset(gc::map_tensors(path));
  CHECK(data->size() == 1 << 28);
  CHECK(same_bits(data->read(gc::Ints{(1 << 28) - 1, 5}, 0).at(""), gc::zeros({2, 1024})));
}

TEST_CASE("a split has each row on one side") {
  const gc::DataSplit parts = gc::split_data(gc::dataset({{"i", ints({0, 1, 2, 3, 4})}}), 0.4, 3);
  gc::Ints all = parts.training->read(gc::Ints{0, 1, 2}, 0).at("i").to_vector<std::int64_t>();
  for (const std::int64_t row :
       parts.validation->read(gc::Ints{0, 1}, 0).at("i").to_vector<std::int64_t>())
    all.push_back(row);
  CHECK(std::ranges::is_permutation(all, gc::Ints{0, 1, 2, 3, 4}));
  check_error([] { gc::split_data(gc::dataset({{"i", ints({0, 1})}}), 0.1); },
              {"none for validation"});
  check_error([] { gc::dataset({{"a", ints({1})}, {"b", ints({1, 2})}}); },
              {"b has 2 rows", "a has 1"});
}

TEST_CASE("no change to a byte of a checkpoint goes unnoticed") {
  const TemporaryFolder folder;
  gc::save_checkpoint({{"w", floats({1, 2})}}, folder / "good");
  CHECK(Numbers(gc::load_checkpoint(folder / "good").at("w")) == Numbers{1, 2});
  const std::string bytes = folder.read("good");
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] ^= 1;
    check_error([&] { gc::load_checkpoint(folder.write("bad", changed)); }, {"cannot read"});
  }
}
