cmake_minimum_required(VERSION 3.28)
project(stagepipe VERSION 0.1.0 LANGUAGES CXX)

option(STAGEPIPE_TESTS "Build the C++ tests" ON)
option(STAGEPIPE_PYTHON "Build the Python package" OFF)
# Parsing the same headers for each file would be most of the build's time. So a name in an unnamed
# namespace must be unique in its folder.
option(CMAKE_UNITY_BUILD "Compile several files at once" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)  # Otherwise its padding makes the loader search ".".
set(CMAKE_INSTALL_LIBDIR lib)
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

set(MPI_CXX_SKIP_MPICXX ON)
block()
  if(MPI_HOME)  # FindMPI would take the toolchain's first.
    set(CMAKE_PREFIX_PATH ${MPI_HOME})
    set(CMAKE_INSTALL_RPATH ${CMAKE_INSTALL_RPATH} ${MPI_HOME}/lib PARENT_SCOPE)
  endif()
  find_package(MPI 3.1 REQUIRED COMPONENTS CXX)
endblock()
if(SKBUILD)  # A wheel has the mpirun of its environment.
  set(MPIEXEC_EXECUTABLE "")
endif()
find_package(Threads REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(Boost CONFIG REQUIRED COMPONENTS json url)
find_package(CLI11 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL)
find_package(ZLIB REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(Vulkan REQUIRED)

# For libraries whose CMake config, as conda-forge ships it, is missing or asks for development files
# of their dependencies.
function(import_library name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  add_library(imported::${name} SHARED IMPORTED)
  set_target_properties(imported::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()
import_library(edit histedit.h)
import_library(gpr grpc/support/port_platform.h)
import_library(grpc grpc/grpc.h)
import_library(grpc++ grpcpp/grpcpp.h)
import_library(hwloc hwloc.h)
import_library(onig oniguruma.h)
import_library(sndfile sndfile.h)
import_library(soxr soxr.h)
import_library(utf8proc utf8proc.h)
import_library(zip zip.h)

# ONNX Runtime is opened at run time. Its makers' wheel has the library but no headers, and
# conda-forge has the headers of an earlier release, whose interface later ones keep.
find_path(onnxruntime_INCLUDE_DIR onnxruntime_cxx_api.h
          PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
add_library(imported::onnxruntime INTERFACE IMPORTED)
set_target_properties(imported::onnxruntime PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES ${onnxruntime_INCLUDE_DIR})
file(GLOB wheel ${PROJECT_SOURCE_DIR}/.toolchain/lib/python3.??/site-packages/onnxruntime)
set(STAGEPIPE_ONNXRUNTIME "${wheel}" CACHE PATH "The folder onnxruntime/ of its installed wheel")
file(GLOB onnxruntime_library ${STAGEPIPE_ONNXRUNTIME}/capi/libonnxruntime.so.*)
if(NOT onnxruntime_library)
  message(FATAL_ERROR "Install the onnxruntime wheel, and set STAGEPIPE_ONNXRUNTIME to its folder")
endif()
set(carried ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/stagepipe)
configure_file(${onnxruntime_library} ${carried}/libonnxruntime.so COPYONLY)
file(COPY ${STAGEPIPE_ONNXRUNTIME}/LICENSE ${STAGEPIPE_ONNXRUNTIME}/ThirdPartyNotices.txt
     DESTINATION ${carried})
install(DIRECTORY ${carried} DESTINATION lib USE_SOURCE_PERMISSIONS)

include(deploy/xgrammar.cmake)
add_subdirectory(proto)

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                    -Wno-missing-field-initializers
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)  # It takes unity parts for headers.
add_compile_definitions(STAGEPIPE_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR})
add_link_options(LINKER:--build-id)  # Ranks of different builds refuse each other.

include_directories(runtime/include engine/include)

# Makes the calling folder's sources into the library stagepipe_<folder>.
function(add_folder_library kind)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/(main|program_heap|mpi/.*|vulkan/layer|grpc/transport)\\.cpp$")
  add_library(stagepipe_${folder} ${kind} ${sources})
  target_link_libraries(stagepipe_${folder} ${ARGN})
endfunction()

# The same, for a folder that becomes part of libstagepipe.so or libstagepipe_engine.so.
function(add_shared_folder)
  add_folder_library(OBJECT ${ARGN})
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set_target_properties(stagepipe_${folder} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(stagepipe_${folder} PRIVATE -fno-semantic-interposition)
  add_dependencies(stagepipe_${folder} stagepipe_proto)
endfunction()

foreach(folder base tensor model kernels backend graph runtime link partitioner worker coordinator store
               text audio engine server cli)
  add_subdirectory(${folder})
endforeach()

# A library in lib/stagepipe/ that is brought in only when it is needed.
function(add_carried_library name source)
  add_library(${name} MODULE ${source})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${carried} INSTALL_RPATH ""
                        INSTALL_RPATH_USE_LINK_PATH OFF)
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all LINKER:--as-needed)
  add_dependencies(stagepipe ${name})
endfunction()
add_carried_library(loopback deploy/loopback.cpp)
add_carried_library(vulkan_meter backend/vulkan/layer.cpp)
target_link_libraries(vulkan_meter PRIVATE Vulkan::Headers)
add_carried_library(grpc_transport server/grpc/transport.cpp)
target_link_libraries(grpc_transport PRIVATE imported::grpc++ imported::grpc imported::gpr absl::cord absl::check absl::synchronization)
set_target_properties(grpc_transport PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/..
                      INSTALL_RPATH_USE_LINK_PATH ON)
configure_file(backend/vulkan/layer.json ${carried}/vulkan_meter.json COPYONLY)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(stagepipe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS stagepipe)
install(TARGETS stagepipe_runtime stagepipe_engine EXPORT stagepipe FILE_SET HEADERS)
install(EXPORT stagepipe NAMESPACE stagepipe:: FILE stagepipe-config.cmake
        DESTINATION lib/cmake/stagepipe)
install(FILES ${PROJECT_BINARY_DIR}/stagepipe-config-version.cmake DESTINATION lib/cmake/stagepipe)

if(STAGEPIPE_PYTHON)
  add_subdirectory(python)
endif()
if(STAGEPIPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
