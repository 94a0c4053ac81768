// The headers that nearly every test reaches, to be compiled once.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <ranges>
#include <thread>

#include "gradcut/gradcut.hpp"
