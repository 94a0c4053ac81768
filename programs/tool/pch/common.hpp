// The headers that nearly every file of the tool reaches, to be compiled once.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "gradcut/gradcut.hpp"
