#include "inspect/graphviz.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <map>
#include <memory>
#include <sstream>
#include <system_error>

#include "base/fail.hpp"

namespace gradcut::inspect {
namespace {

constexpr double pixels_per_inch = 72;

std::string source_of(const Picture& picture) {
  std::string text = fmt::format(
      "digraph{{rankdir={};nodesep=.3;ranksep=.36;nslimit=20;node[shape=box,fixedsize=true,label="
      "\"\"];edge[arrowhead=none];",
      picture.points_up ? "BT" : "TB");
  for (std::size_t i = 0; i < picture.boxes.size(); ++i)
    text +=
        fmt::format("{}[width={:.3f},height={:.3f}];", i, picture.boxes[i].width / pixels_per_inch,
                    picture.boxes[i].height / pixels_per_inch);
  for (const Picture::Arrow& arrow : picture.arrows)
    text += fmt::format("{}->{};", arrow.from, arrow.to);
  return text + "}\n";
}

/// Through files that have no names, since two pipes could each wait for the other.
std::string run_dot(const std::string& input) {
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
  const File in(std::tmpfile(), std::fclose);
  const File out(std::tmpfile(), std::fclose);
  if (in == nullptr || out == nullptr ||
      std::fwrite(input.data(), 1, input.size(), in.get()) != input.size() ||
      std::fseek(in.get(), 0, SEEK_SET) != 0)
    fail("cannot write a temporary file for Graphviz: {}", std::generic_category().message(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(in.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(out.get()), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  std::string program = "dot";
  std::string format = "-Tplain";
  const std::array<char*, 3> arguments{program.data(), format.data(), nullptr};
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    fail("the report needs Graphviz's dot on the PATH, as from `apt install graphviz`: {}",
         std::generic_category().message(error));
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  std::string text(
      static_cast<std::size_t>(std::max<off_t>(lseek(fileno(out.get()), 0, SEEK_END), 0)), '\0');
  text.resize(std::max<ssize_t>(pread(fileno(out.get()), text.data(), text.size(), 0), 0));
  return text;
}

/// Reads one graph of the format `plain`, up to its `stop`.
void read_places(std::istream& in, Picture& picture) {
  const auto length = [&] {
    double inches = 0;
    in >> inches;
    return inches * pixels_per_inch;
  };
  const auto number = [&](std::size_t limit) {
    std::size_t found = 0;
    if (!(in >> found) || found >= limit) fail("Graphviz's dot gave a layout that cannot be read");
    return found;
  };
  picture.arrows.clear();
  for (std::string word, rest; in >> word; std::getline(in, rest)) {
    if (word == "stop") return;
    if (word == "graph") {
      length();  // the scale
      picture.width = length();
      picture.height = length();
    } else if (word == "node") {
      Picture::Box& box = picture.boxes[number(picture.boxes.size())];
      box.x = length();
      box.y = picture.height - length();
    } else if (word == "edge") {
      Picture::Arrow arrow{number(picture.boxes.size()), number(picture.boxes.size())};
      for (std::size_t left = number(100000); left > 0; --left)
        arrow.points.insert(arrow.points.end(), {length(), picture.height - length()});
      picture.arrows.push_back(std::move(arrow));
    }
  }
  fail("Graphviz's dot stopped before it had laid the graph out");
}

}  // namespace

void lay_out(const std::vector<Picture*>& pictures) {
  // The repeated blocks of a model give identical pictures, which are laid out only once.
  std::map<std::string, std::vector<Picture*>> alike;
  for (Picture* picture : pictures) alike[source_of(*picture)].push_back(picture);
  std::istringstream places(
      run_dot(join(alike, "", [](const auto& entry) { return entry.first; })));
  places.imbue(std::locale::classic());
  for (const auto& [source, group] : alike) {
    read_places(places, *group[0]);
    for (std::size_t i = 1; i < group.size(); ++i) *group[i] = *group[0];
  }
}

}  // namespace gradcut::inspect
