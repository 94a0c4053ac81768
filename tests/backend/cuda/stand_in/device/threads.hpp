// Running a grid on the host, with a fibre for each thread that has to wait for others.
#pragma once

#include <functional>

#include "backend/cuda/stand_in/thread_link.hpp"

namespace stand_in {

ThreadLink& thread_link();

/// Throws if some threads skip a barrier or a shuffle that others wait at.
void run_grid(ThreadLink::Index grid, unsigned threads, const std::function<void()>& kernel);

}  // namespace stand_in
