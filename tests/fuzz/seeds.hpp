// Good files, for the fuzzers to start from.
#pragma once

#include <string>
#include <vector>

namespace fuzz {

std::vector<std::string> seeds_for(const std::string& target);

}  // namespace fuzz
