// What the tool needs from the operating system. It is no part of the API.
#pragma once

#include <cstddef>
#include <cstdio>

#pragma GCC visibility push(default)
namespace gradcut::detail {

bool is_terminal(std::FILE* stream);

/// The largest resident set size (RSS) that this process has had.
std::size_t peak_resident_bytes();

/// Makes the signals that ask a process to stop call `handler`, which must be async-signal-safe. A
/// closed pipe or a limit on the size of files then makes a write fail, and kills nothing. The
/// library itself never calls this.
void catch_interruptions(void (*handler)(int signal));

}  // namespace gradcut::detail
#pragma GCC visibility pop
