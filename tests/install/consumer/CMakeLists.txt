cmake_minimum_required(VERSION 3.16)
project(consumer CXX)

find_package(gradcut 0.1 REQUIRED COMPONENTS static)
add_executable(tune tune.cpp)
target_link_libraries(tune PRIVATE gradcut::gradcut)
add_executable(tune_static tune.cpp)
target_link_libraries(tune_static PRIVATE gradcut::static)
