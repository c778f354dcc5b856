cmake_minimum_required(VERSION 3.28)
project(embed LANGUAGES CXX)

find_package(stagepipe REQUIRED)
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE stagepipe::stagepipe)
