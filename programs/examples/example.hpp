// What the examples share: reading a number from the command line, and reporting an error.
#pragma once

#include <exception>
#include <iostream>
#include <string>
#include <vector>

struct CommandLine {
  int number(std::size_t index, int otherwise) const {
    return index < words.size() ? std::stoi(words[index]) : otherwise;
  }

  std::vector<std::string> words;
};

template <class Run>
int run_example(int argc, char** argv, const Run& run) {
  try {
    run(CommandLine{{argv + 1, argv + argc}});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
