cmake_minimum_required(VERSION 3.28)
project(pipeline LANGUAGES CXX)

find_package(stagepipe REQUIRED)
add_executable(pipeline pipeline.cpp)
target_link_libraries(pipeline PRIVATE stagepipe::engine)
