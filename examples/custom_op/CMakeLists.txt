cmake_minimum_required(VERSION 3.28)
project(custom_op LANGUAGES CXX)

find_package(stagepipe REQUIRED)
add_library(clamp_norm MODULE clamp_norm.cpp)
target_link_libraries(clamp_norm PRIVATE stagepipe::stagepipe)
