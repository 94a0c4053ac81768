#include "support/programs.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

namespace {

std::string folder_in(const char* variable) {
  const char* const folder = std::getenv(variable);
  REQUIRE_MESSAGE(folder != nullptr, "run this through meson test");
  return std::string(folder) + "/";
}

}  // namespace

std::string source_path(const std::string& name) { return folder_in("GRADCUT_SOURCE") + name; }

std::string program_path(const std::string& name) { return folder_in("GRADCUT_PROGRAMS") + name; }

Process::Process(Names command) {
  std::vector<char*> argv;
  for (std::string& argument : command) argv.push_back(argument.data());
  argv.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 1, (folder_ / "out").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  posix_spawn_file_actions_addopen(&actions, 2, (folder_ / "err").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  // Under nohup, or in the background, the tests ignore signals that the program must receive.
  sigset_t all_signals;
  sigfillset(&all_signals);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &all_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  REQUIRE(posix_spawnp(&id_, argv[0], &actions, &attributes, argv.data(), environ) == 0);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
}

void Process::send(int signal) const { kill(id_, signal); }

Outcome Process::wait() const {
  int status = 0;
  waitpid(id_, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), out(),
          folder_.read("err")};
}

Outcome run_program(const std::string& name, Names arguments) {
  arguments.insert(arguments.begin(), program_path(name));
  Outcome outcome = Process(std::move(arguments)).wait();
  REQUIRE(outcome.status < 128);
  return outcome;
}
