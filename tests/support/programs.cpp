#include "support/programs.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

namespace {

std::string folder_in(const char* variable) {
  const char* const folder = std::getenv(variable);
  REQUIRE_MESSAGE(folder != nullptr, "run this through meson test");
  return std::string(folder) + "/";
}

}  // namespace

std::string source_path(const std::string& name) { return folder_in("GRADCUT_SOURCE") + name; }

Outcome run_program(const std::string& name, Names arguments) {
  const TemporaryFolder folder;
  arguments.insert(arguments.begin(), folder_in("GRADCUT_PROGRAMS") + name);
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 1, (folder / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, 2, (folder / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  REQUIRE(posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ) == 0);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE(WIFEXITED(status));
  return {WEXITSTATUS(status), folder.read("out"), folder.read("err")};
}
