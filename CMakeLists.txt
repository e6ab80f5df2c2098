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

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

# Compiled once for both libraries. cuda.cmake adds src/cuda when there is a toolkit.
file(GLOB nf_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*/*.c)
list(FILTER nf_sources EXCLUDE REGEX "^src/cuda/")
add_library(neuralforge_objects OBJECT ${nf_sources})
set_target_properties(neuralforge_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(neuralforge_objects PUBLIC include src)
target_link_libraries(neuralforge_objects PRIVATE ${NF_CPU_LINK_LIBRARIES})

set(NF_WITH_CUDA OFF)
set(NF_CUDA_LINK_LIBRARIES "")
include(cmake/cuda.cmake OPTIONAL)

include(cmake/libraries.cmake)
if(NF_INSTALL)
    include(cmake/install.cmake)
endif()

if(NF_BUILD_TESTS)
    enable_testing()
    if(EXISTS ${PROJECT_SOURCE_DIR}/tests/CMakeLists.txt)
        add_subdirectory(tests)
    endif()
    if(NF_INSTALL AND EXISTS ${PROJECT_SOURCE_DIR}/tests/package/CMakeLists.txt)
        add_subdirectory(tests/package)
    endif()
endif()
if(NF_BUILD_EXAMPLES AND EXISTS ${PROJECT_SOURCE_DIR}/examples/CMakeLists.txt)
    add_subdirectory(examples)
endif()
if(NF_BUILD_BENCHMARKS AND EXISTS ${PROJECT_SOURCE_DIR}/benchmarks/CMakeLists.txt)
    add_subdirectory(benchmarks)
endif()
