# The package stagepipe. In a checkout, PYTHONPATH=build/python imports it.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_options(nanobind-static-abi3 PRIVATE -w)
target_link_libraries(_native PRIVATE stagepipe_server spdlog::spdlog)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
set(package ${PROJECT_BINARY_DIR}/python/stagepipe)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/../../lib)
add_dependencies(_native stagepipe)

file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/stagepipe stagepipe/*.py*)
foreach(name ${files})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/stagepipe/${name} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${Python_EXECUTABLE}]] -E
                  [[${PROJECT_SOURCE_DIR}/deploy/wheel/gather.py]] [[${PROJECT_BINARY_DIR}]]
                  \"\${CMAKE_INSTALL_PREFIX}/stagepipe\")"
          COMPONENT wheel)
endif()
