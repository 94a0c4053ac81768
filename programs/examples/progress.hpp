// A progress bar on standard error. Where that is not a terminal, it prints each finished bar only.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <iomanip>
#include <iostream>
#include <string>

inline void show_progress(const std::string& title, std::int64_t done, std::int64_t total,
                          double loss) {
  constexpr std::int64_t width = 30;
  const std::int64_t filled = done * width / total;
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  if (done < total && (!is_terminal || filled == (done - 1) * width / total)) return;
  std::cerr << (is_terminal ? "\r" : "") << title << " [" << std::string(filled, '#')
            << std::string(width - filled, '.') << "] loss " << std::fixed << std::setprecision(3)
            << loss << (done == total ? "\n" : "");
}
