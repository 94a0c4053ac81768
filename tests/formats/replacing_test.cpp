// What a writer does to the files that are already there, also when it is killed.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "formats/files/output_file.hpp"
#include "support/support.hpp"

namespace {

namespace fs = std::filesystem;

constexpr int killed = 42;
/// The process ends at the step that brings this to zero. It is negative where nothing should.
int steps_left = -1;

void step() {
  if (steps_left > 0) --steps_left;
  if (steps_left == 0) _exit(killed);
}

}  // namespace

// The library is linked statically, so these take the place of the C library's. Between them they
// surround every change that a save makes to a folder.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int rename(const char* from, const char* to) noexcept {
  step();
  const int result = renameat(AT_FDCWD, from, AT_FDCWD, to);
  step();
  return result;
}
extern "C" int unlink(const char* path) noexcept {
  step();
  return unlinkat(AT_FDCWD, path, 0);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace {

/// False if the action had fewer steps, and so finished.
bool is_killed_at(int last_step, const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    steps_left = last_step;
    try {
      action();
    } catch (const gc::Error&) {
      _exit(1);
    }
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(WIFEXITED(status));
  REQUIRE(WEXITSTATUS(status) != 1);
  return WEXITSTATUS(status) == killed;
}

/// The graph and the weights both tell the number, so a mix of two models shows. 0 has no weights.
gc::Program numbered(int number) {
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {300});
  program.output("y" + std::to_string(number),
                 number == 0 ? -x : x * program.parameter("w", gc::full({300}, number)));
  return program;
}

void save_numbered(int number, const std::string& path) {
  if (path.ends_with(".onnx")) {
    gc::onnx::write_model(gc::onnx::export_program(numbered(number)), path,
                          gc::onnx::ExternalData::always);
  } else {
    gc::save(numbered(number), path);
  }
}

/// -1 if there is no file.
int number_at(const std::string& path) {
  if (!fs::exists(path)) return -1;
  const gc::Program program = gc::load(path);
  const int number = std::stoi(program.outputs()[0].name().substr(1));
  if (number != 0) REQUIRE(same_bits(program.state("w"), gc::full({300}, number)));
  return number;
}

struct Pair {
  std::string model;
  std::string companion;
};
std::array<Pair, 2> pairs() { return {{{"m.json", "m.safetensors"}, {"m.onnx", "m.onnx.data"}}}; }

struct stat status_of(const std::string& path) {
  struct stat status{};
  REQUIRE(stat(path.c_str(), &status) == 0);
  return status;
}
unsigned mode_of(const std::string& path) { return status_of(path).st_mode & ALLPERMS; }

}  // namespace

TEST_CASE(
    "a save that is killed at any step leaves the old model or the new, and the next tidies") {
  for (const Pair& pair : pairs()) {
    for (const std::array<int, 2> change : {std::array{1, 2}, {-1, 2}, {0, 2}, {1, 0}}) {
      const auto [before, after] = change;
      std::array<int, 2> seen{};
      for (int last_step = 1;; ++last_step) {
        INFO(pair.model, " from ", before, " to ", after, ", killed at step ", last_step);
        const TemporaryFolder folder;
        const std::string path = folder / pair.model;
        if (before >= 0) save_numbered(before, path);
        if (!is_killed_at(last_step, [&] { save_numbered(change[1], path); })) {
          CHECK(number_at(path) == after);
          CHECK(folder.files() ==
                (after == 0 ? Names{pair.model} : Names{pair.model, pair.companion}));
          break;
        }
        const int found = number_at(path);
        REQUIRE((found == before || found == after));
        ++seen[found == after ? 1 : 0];
        save_numbered(3, path);
        CHECK(number_at(path) == 3);
        CHECK(folder.files() == Names{pair.model, pair.companion});
      }
      CHECK((seen[0] > 0 && seen[1] > 0));
    }
  }
}

TEST_CASE("a save that is killed while it recovers from a kill loses nothing either") {
  for (const Pair& pair : pairs()) {
    // After step 4 the model refers to its interim file, and after step 6 the companion is new.
    for (const int first_step : {2, 4, 6}) {
      for (int second_step = 1, goes_on = 1; goes_on != 0; ++second_step) {
        INFO(pair.model, " killed at steps ", first_step, " and ", second_step);
        const TemporaryFolder folder;
        const std::string path = folder / pair.model;
        save_numbered(1, path);
        REQUIRE(is_killed_at(first_step, [&] { save_numbered(2, path); }));
        const int before = number_at(path);
        goes_on = is_killed_at(second_step, [&] { save_numbered(3, path); }) ? 1 : 0;
        const int found = number_at(path);
        CHECK((found == before || found == 3));
        save_numbered(0, path);
        CHECK(folder.files() == Names{pair.model});
      }
    }
  }
}

TEST_CASE("saves of one model take turns, and a reader never gets a mix of two") {
  for (const Pair& pair : pairs()) {
    const TemporaryFolder folder;
    const std::string path = folder / pair.model;
    save_numbered(1, path);
    const auto saves = [&](int number) {
      for (int i = 0; i < 10; ++i) save_numbered(number, path);
    };
    std::jthread first(saves, 2);
    std::jthread second(saves, 3);
    for (int i = 0; i < 50; ++i) {
      try {
        static_cast<void>(number_at(path));  // it checks the weights against the graph
      } catch (const gc::Error& error) {
        CHECK(contains(error.what(), pair.model));
      }
    }
    first.join();
    second.join();
    CHECK(number_at(path) > 1);
    CHECK(folder.files() == Names{pair.model, pair.companion});
  }
}

TEST_CASE("a companion that is no part of the old model is neither replaced nor removed") {
  for (const Pair& pair : pairs()) {
    const TemporaryFolder folder;
    const std::string path = folder / pair.model;
    const auto check_refused = [&] {
      check_error([&] { save_numbered(1, path); }, {pair.companion, "not a part of it"});
      CHECK(folder.read(pair.companion) == "another's");
    };
    save_numbered(0, path);
    folder.write(pair.companion, "another's");
    check_refused();
    save_numbered(0, path);
    folder.write(pair.model, "no model");
    check_refused();
    fs::remove(path);
    check_refused();
    CHECK(folder.files() == Names{pair.companion});

    // Nor is one that took the place of what a killed save had left.
    fs::remove(folder / pair.companion);
    REQUIRE(is_killed_at(2, [&] { save_numbered(1, path); }));
    REQUIRE(fs::remove(folder / pair.companion));
    folder.write(pair.companion, "another's");
    check_refused();
  }
}

TEST_CASE("external data that a copy of the model reads too are kept") {
  const TemporaryFolder folder;
  save_numbered(1, folder / "m.onnx");
  fs::copy(folder / "m.onnx", folder / "backup.onnx");
  check_error([&] { save_numbered(2, folder / "m.onnx"); }, {"m.onnx.data", "backup.onnx"});
  save_numbered(0, folder / "m.onnx");
  CHECK(number_at(folder / "backup.onnx") == 1);
}

TEST_CASE("a graph that refers to data without holding them leaves the data as they are") {
  const TemporaryFolder folder;
  save_numbered(1, folder / "m.onnx");
  gc::onnx::Model model = gc::onnx::read_model(folder / "m.onnx");
  for (gc::onnx::StoredTensor& tensor : model.graph.initialisers) {
    if (!tensor.external.empty()) tensor.raw.reset();
  }
  gc::onnx::write_model(model, folder / "m.onnx");
  CHECK(number_at(folder / "m.onnx") == 1);
}

TEST_CASE("a replaced file keeps its mode and owner, and its temporary file is no more open") {
  const TemporaryFolder folder;
  const std::string path = folder.write("f", "old");
  const bool gives_away = chown(path.c_str(), 1234, 5678) == 0;
  for (const unsigned mode : {0600U, 0640U, 0777U}) {
    REQUIRE(chmod(path.c_str(), mode) == 0);
    gc::formats::OutputFile file(path);
    CHECK((static_cast<unsigned>(file.status().permissions) & ~mode) == 0);
    file.commit();
    CHECK(mode_of(path) == mode);
  }
  CHECK(status_of(path).st_uid == (gives_away ? 1234 : geteuid()));
  if (gives_away) CHECK(status_of(path).st_gid == 5678);
}

TEST_CASE("a new companion gets its model's mode, and so does the interim file") {
  for (const Pair& pair : pairs()) {
    const TemporaryFolder folder;
    const std::string path = folder / pair.model;
    save_numbered(0, path);
    REQUIRE(chmod(path.c_str(), 0600) == 0);
    save_numbered(1, path);
    REQUIRE(is_killed_at(4, [&] { save_numbered(2, path); }));
    for (const std::string& name : folder.files()) {
      if (!name.ends_with("-lock")) CHECK_MESSAGE(mode_of(folder / name) == 0600, name);
    }
  }
}

TEST_CASE("a read-only file is refused, and so is a model whose companion is read-only") {
  for (const Pair& pair : pairs()) {
    for (const std::string& name : {pair.model, pair.companion}) {
      const TemporaryFolder folder;
      save_numbered(1, folder / pair.model);
      REQUIRE(chmod((folder / name).c_str(), 0444) == 0);
      check_error([&] { save_numbered(2, folder / pair.model); }, {name, "read-only"});
      CHECK(number_at(folder / pair.model) == 1);
      CHECK(folder.files() == Names{pair.model, pair.companion});
    }
  }
}

TEST_CASE("a link is followed, also through another link and to a file that is missing") {
  const TemporaryFolder folder;
  fs::create_directory(folder / "store");
  fs::create_symlink("store/next", folder / "link");
  fs::create_symlink("../end", folder / "store/next");
  for (const char* text : {"new", "newer"}) {
    gc::save_file(text, folder / "link");
    CHECK(folder.read("end") == text);
    CHECK(fs::is_symlink(folder / "link"));
    CHECK(fs::is_symlink(folder / "store/next"));
  }
  fs::create_symlink("loop", folder / "loop");
  check_error([&] { gc::save_file("", folder / "loop"); }, {"cannot write", "loop"});
}

TEST_CASE("a model that is saved through a link opens by both names, after any kill") {
  for (const Pair& pair : pairs()) {
    for (int last_step = 1, goes_on = 1; goes_on != 0; ++last_step) {
      const TemporaryFolder folder;
      fs::create_directory(folder / "store");
      const std::string link = folder / ("latest-" + pair.model);
      const std::string target = folder / ("store/" + pair.model);
      fs::create_symlink("store/" + pair.model, link);
      save_numbered(1, link);
      goes_on = is_killed_at(last_step, [&] { save_numbered(2, link); }) ? 1 : 0;
      CHECK(number_at(link) == number_at(target));
      save_numbered(3, link);
      CHECK(number_at(target) == 3);
      CHECK(fs::exists(folder / ("store/" + pair.companion)));
      // Other programs look for external data beside the link.
      CHECK(folder.files() == (link.ends_with(".onnx")
                                   ? Names{"latest-m.onnx", "m.onnx.data", "store"}
                                   : Names{"latest-m.json", "store"}));
    }
  }
}

TEST_CASE("a model and a companion that are both links, as in a download cache, stay links") {
  for (const Pair& pair : pairs()) {
    const TemporaryFolder folder;
    save_numbered(1, folder / pair.model);
    fs::create_directory(folder / "blobs");
    for (const auto& [name, blob] :
         {std::pair{pair.model, "blobs/a"}, {pair.companion, "blobs/b"}}) {
      fs::rename(folder / name, folder / blob);
      fs::create_symlink(blob, folder / name);
    }
    save_numbered(2, folder / pair.model);
    CHECK(number_at(folder / pair.model) == 2);
    CHECK(fs::is_symlink(folder / pair.companion));
    CHECK(folder.files() == Names{"blobs", pair.model, pair.companion});
    CHECK(std::distance(fs::directory_iterator(folder / "blobs"), {}) == 2);
  }
}

TEST_CASE("a pipe is written to, and gets a model whole") {
  const TemporaryFolder folder;
  save_numbered(1, folder / "m.onnx");
  const std::string pipe = folder / "pipe.onnx";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  const gc::os::Descriptor reader(open(pipe.c_str(), O_RDONLY | O_NONBLOCK));
  gc::onnx::write_model(gc::onnx::read_model(folder / "m.onnx"), pipe);
  std::string bytes(4096, '\0');
  bytes.resize(std::max<ssize_t>(read(reader.get(), bytes.data(), bytes.size()), 0));
  CHECK(fs::is_fifo(pipe));
  CHECK(folder.files() == Names{"m.onnx", "m.onnx.data", "pipe.onnx"});
  fs::remove(folder / "m.onnx.data");
  CHECK(number_at(folder.write("copy.onnx", bytes)) == 1);
}

TEST_CASE("a descriptor that leads to a file is written at its position") {
  const TemporaryFolder folder;
  const gc::os::Descriptor log(open(folder.write("log", "one ").c_str(), O_WRONLY | O_APPEND));
  const std::string path = "/dev/fd/" + std::to_string(log.get());
  gc::save_file("two", path);
  CHECK(folder.read("log") == "one two");
  check_error([&] { save_numbered(1, path); }, {path, "second file"});
}

TEST_CASE("a writer removes what killed writers left, but not the file of a live one") {
  const TemporaryFolder folder;
  const std::string path = folder / "f";
  folder.write("f.notes.partial", "a user's");
  gc::formats::OutputFile live(path);
  REQUIRE(is_killed_at(1, [&] { gc::save_file("killed", path); }));
  folder.write("f.123-0.partial", "");
  CHECK(folder.files().size() == 4);
  gc::save_file("quick", path);
  CHECK(folder.files() == Names{"f", "f.0.partial", "f.notes.partial"});
  live.write("slow");
  live.commit();
  CHECK(folder.read("f") == "slow");
}

TEST_CASE("a file may have the longest name") {
  const TemporaryFolder folder;
  const std::string name = std::string(245, 'n') + ".onnx";
  for (const int number : {1, 2}) save_numbered(number, folder / name);
  CHECK(number_at(folder / name) == 2);
  CHECK(folder.files() == Names{name, name + ".data"});
}
