cmake_minimum_required(VERSION 3.25...4.1)

include(cmake/version.cmake)
project(neuralforge VERSION ${NF_VERSION} LANGUAGES C
        DESCRIPTION "Tensors, gradients and fast NVIDIA kernels behind a C ABI")

option(NF_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(NF_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(NF_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(NF_INSTALL "Generate the install rules" ${PROJECT_IS_TOP_LEVEL})
option(NF_WERROR "Treat compiler warnings as errors" OFF)
option(NF_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(NF_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

# Compiled once for both libraries. cuda.cmake adds src/cuda when there is a toolkit.
file(GLOB nf_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*/*.c)
list(FILTER nf_sources EXCLUDE REGEX "^src/(cli|cuda)/")
add_library(neuralforge_objects OBJECT ${nf_sources})
set_target_properties(neuralforge_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(neuralforge_objects PUBLIC include src)
target_link_libraries(neuralforge_objects PRIVATE ${NF_CPU_LINK_LIBRARIES})

include(cmake/cuda.cmake)
include(cmake/libraries.cmake)
include(cmake/command.cmake)
if(NF_INSTALL)
    include(cmake/install.cmake)
endif()

if(NF_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests)
    # For the folders below, which also register tests through nf_add_test.
    get_directory_property(NF_TEST_CACHE_DIR DIRECTORY tests DEFINITION NF_TEST_CACHE_DIR)
    if(NF_INSTALL)
        add_subdirectory(tests/package)
    endif()
endif()
if(NF_BUILD_EXAMPLES)
    add_subdirectory(examples)
endif()
if(NF_BUILD_BENCHMARKS)
    add_subdirectory(benchmarks)
endif()
