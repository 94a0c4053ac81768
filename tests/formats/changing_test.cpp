// Files that change while they are in use.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <fstream>
#include <thread>

#include "formats/files/files.hpp"
#include "formats/mapping.hpp"
#include "formats/zip.hpp"
#include "support/support.hpp"

namespace {

namespace fs = std::filesystem;
namespace onnx = gc::onnx;

constexpr std::int64_t width = 1024;
/// So many rows of bytes are mapped, and not copied.
constexpr std::int64_t many = gc::formats::least_mapped_bytes / width + 1;

/// Each row starts with the two bytes of its number.
gc::Tensor numbered_rows(std::int64_t rows) {
  std::string bytes(rows * width, '\7');
  for (std::int64_t row = 0; row < rows; ++row) {
    bytes[row * width] = static_cast<char>(row);
    bytes[row * width + 1] = static_cast<char>(row >> 8);
  }
  return gc::from_bytes(bytes, gc::u8, {rows, width});
}

enum class Change : std::uint8_t { truncated, rewritten, replaced };
constexpr std::array all_changes{Change::truncated, Change::rewritten, Change::replaced};

/// The clock of a file system is coarse, so a file has to be older than its change.
void backdate(const std::string& path) {
  fs::last_write_time(path, fs::last_write_time(path) - std::chrono::seconds(1));
}

void change_file(Change change, const std::string& path) {
  if (change == Change::truncated) fs::resize_file(path, 200);
  if (change == Change::replaced) gc::save_file("another file", path);
  if (change == Change::rewritten)
    std::fstream(path, std::ios::in | std::ios::out) << std::string(fs::file_size(path), '\1');
}

void save_rows(const gc::Tensor& rows, const std::string& path) {
  if (path.ends_with(".npy")) {
    gc::save_tensor(rows, path);
  } else if (path.ends_with(".safetensors")) {
    gc::save_tensors({{"", rows}}, path);
  } else {
    std::string header("\0\0\x08\x02\0\0\0\0\0\0\x04\0", 12);
    header[6] = static_cast<char>(rows.sizes()[0] >> 8);
    header[7] = static_cast<char>(rows.sizes()[0]);
    gc::save_file(header + gc::to_bytes(rows), path);
  }
  backdate(path);
}

bool gives_rows(const gc::Data& data, const gc::Tensor& all, const gc::Ints& rows) {
  std::string expected;
  for (const std::int64_t row : rows) expected += gc::to_bytes(all.slice(0, row, row + 1));
  return gc::to_bytes(data->read(rows, 0).at("")) == expected;
}

onnx::Model model_with(const gc::Tensor& weight) {
  onnx::Model model = onnx::make_model(onnx::make_graph("g", {}, {}, {}), {{"", 18}});
  model.graph.outputs = {onnx::make_value_info("w", gc::u8, {"rows", width})};
  model.graph.initialisers = {onnx::make_tensor("before", floats({1})),
                              onnx::make_tensor("w", weight),
                              onnx::make_tensor("after", floats({2}))};
  return model;
}

bool holds(const onnx::Model& model, const gc::Tensor& weight) {
  const auto& stored = model.graph.initialisers;
  return Numbers(to_tensor(stored.at(0))) == Numbers{1} &&
         gc::to_bytes(to_tensor(stored.at(1))) == gc::to_bytes(weight) &&
         Numbers(to_tensor(stored.at(2))) == Numbers{2};
}

/// As a sandbox may. It holds for the calling thread alone.
bool forbid_process_vm_writev() {
  std::array<sock_filter, 4> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{code.size(), code.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

}  // namespace

TEST_CASE("a dataset whose file changes gives the old rows, or an error that names the file") {
  for (const std::int64_t count : {std::int64_t{10}, many}) {
    const gc::Tensor all = numbered_rows(count);
    for (const std::string name : {"x.npy", "x.safetensors", "x-idx2-ubyte"}) {
      for (const Change change : all_changes) {
        INFO(name, " of ", count, " rows, change ", static_cast<int>(change));
        const TemporaryFolder folder;
        save_rows(all, folder / name);
        const gc::Data data = gc::dataset(gc::map_tensors(folder / name));
        const gc::Ints rows{count - 1, 0, count / 2};
        CHECK(gives_rows(data, all, rows));
        change_file(change, folder / name);
        if (count == many && change != Change::replaced) {
          check_error([&] { data->read(rows, 0); }, {folder / name, "has changed"});
        } else {
          CHECK(gives_rows(data, all, rows));
        }
      }
    }
  }
}

TEST_CASE("a dataset reads views of a mapped tensor, and sees what was written to it") {
  const auto check_reads = [] {
    const TemporaryFolder folder;
    const gc::Tensor all = numbered_rows(many);
    save_rows(all, folder / "x.npy");
    const gc::Tensor mapped = gc::map_tensors(folder / "x.npy").at("");
    gc::Ints rows(2500);
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = std::int64_t{7919} * i % 9000;
    const gc::Data later = gc::dataset({{"", mapped.slice(0, 500, many)}});
    CHECK(gives_rows(later, all.slice(0, 500, many), rows));
    const gc::Tensor columns = mapped.slice(1, 0, 6, 2);
    CHECK(gives_rows(gc::dataset({{"", columns}}), all.slice(1, 0, 6, 2), rows));
    mapped.slice(0, 900, 901).copy_from(all.slice(0, 3, 4));
    CHECK(same_bits(later->read(gc::Ints{400}, 0).at(""), all.slice(0, 3, 4)));
    change_file(Change::truncated, folder / "x.npy");
    check_error([&] { later->read(rows, 0); }, {"x.npy", "has changed"});
    check_error([&] { gc::dataset({{"", columns}})->read(rows, 0); }, {"x.npy", "has changed"});
  };
  check_reads();
  std::jthread([&] {
    if (forbid_process_vm_writev()) check_reads();
  }).join();
}

TEST_CASE("a model that was read is written back whole, whatever has happened to its files") {
  for (const std::int64_t count : {std::int64_t{10}, many}) {
    const gc::Tensor weight = numbered_rows(count);
    for (const onnx::ExternalData external :
         {onnx::ExternalData::never, onnx::ExternalData::always}) {
      const TemporaryFolder folder;
      onnx::write_model(model_with(weight), folder / "m.onnx", external);
      const onnx::Model model = onnx::read_model(folder / "m.onnx");
      for (const Change change : {Change::rewritten, Change::truncated}) {
        for (const std::string& name : folder.files()) change_file(change, folder / name);
        CHECK(holds(model, weight));
      }
      onnx::write_model(model, folder / "out.onnx");
      CHECK(holds(onnx::read_model(folder / "out.onnx"), weight));
    }
  }
}

TEST_CASE("a mapped model whose file changes gives its old tensors, or an error that names it") {
  const gc::Tensor weight = numbered_rows(many);
  for (const std::string name : {"m.onnx", "m.onnx.data"}) {
    for (const Change change : all_changes) {
      const TemporaryFolder folder;
      onnx::write_model(model_with(weight), folder / "m.onnx",
                        name == "m.onnx" ? onnx::ExternalData::never : onnx::ExternalData::always);
      backdate(folder / name);
      const onnx::Model model = onnx::map_model(folder / "m.onnx");
      CHECK(holds(model, weight));
      change_file(change, folder / name);
      if (change == Change::replaced) {
        CHECK(holds(model, weight));
        continue;
      }
      check_error([&] { holds(model, weight); }, {name + ": the file has changed"});
      check_error([&] { onnx::write_model(model, folder / "out.onnx"); }, {name, "has changed"});
      CHECK_FALSE(fs::exists(folder / "out.onnx"));
    }
  }
}

TEST_CASE("a large model that is cut short is refused when it is mapped") {
  const TemporaryFolder folder;
  onnx::write_model(model_with(numbered_rows(many + 100)), folder / "m.onnx");
  fs::resize_file(folder / "m.onnx", many * width);
  check_error([&] { onnx::map_model(folder / "m.onnx"); }, {"m.onnx", "truncated"});
}

TEST_CASE("a file that changes between two reads is an error") {
  for (const Change change : {Change::truncated, Change::rewritten}) {
    const TemporaryFolder folder;
    const gc::Tensor rows = numbered_rows(many);
    const std::string path = folder / "x.npz";
    gc::save_tensors({{"a", rows.slice(0, 0, 1)}, {"b", rows}}, path);
    backdate(path);
    const gc::formats::InputFile file(path);
    const auto on_entry = [&](const std::string& /*name*/, std::string_view /*bytes*/) {
      change_file(change, path);
    };
    check_error([&] { gc::formats::for_each_zip_entry({file.map().get(), file.size()}, on_entry); },
                {"x.npz", "has changed"});
    check_error([&] { file.read(0, 10); }, {"has changed"});
    check_error([&] { file.snapshot(); }, {"has changed"});
  }
}
