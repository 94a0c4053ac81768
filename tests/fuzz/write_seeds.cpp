// Writes the seeds of each target into a folder of its name.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "fuzz/seeds.hpp"
#include "fuzz/targets.hpp"

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: fuzz_seeds FOLDER");
  for (const std::string& target : fuzz::target_names()) {
    const std::filesystem::path folder = std::filesystem::path(argv[1]) / target;
    std::filesystem::create_directories(folder);
    for (int number = 0; const std::string& seed : fuzz::seeds_for(target))
      std::ofstream(folder / ("seed-" + std::to_string(number++)), std::ios::binary) << seed;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
