#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/os/process.hpp"
#include "gradcut/detail/process.hpp"

namespace gradcut::os {

std::int64_t process_id() { return getpid(); }

std::filesystem::path executable_path() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

std::error_code run_program(std::vector<std::string> command, std::FILE* input, std::FILE* output) {
  std::vector<char*> arguments(command.size() + 1, nullptr);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {error, std::generic_category()};
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  return {};
}

void* load_library(const std::string& file, Symbols symbols) {
  return dlopen(file.c_str(), RTLD_NOW | (symbols == Symbols::global ? RTLD_GLOBAL : RTLD_LOCAL));
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

std::string take_loader_error() {
  const char* const error = dlerror();
  return error == nullptr ? "" : error;
}

std::string library_path_of(const void* address) {
  Dl_info library{};
  return dladdr(address, &library) == 0 || library.dli_fname == nullptr ? "" : library.dli_fname;
}

}  // namespace gradcut::os

namespace gradcut::detail {

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

std::size_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::size_t>(usage.ru_maxrss) * 1024;
}

void catch_interruptions(void (*handler)(int signal)) {
  struct sigaction action{};
  action.sa_handler = handler;
  // A second signal ends the process at once.
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGUSR1}) sigaction(number, &action, nullptr);
  // A terminal that closes may send SIGHUP twice, and under nohup it is meant to be ignored.
  action.sa_flags = SA_RESTART;
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
  // Neither a limit on the size of files nor a reader of the output that has gone may kill the run.
  for (const int number : {SIGXFSZ, SIGPIPE}) static_cast<void>(std::signal(number, SIG_IGN));
}

}  // namespace gradcut::detail
