# The folders mirror src/. Every *_test.c outside cuda/, dist/ and llm/, which list their own, is a program. One that
# takes a device is registered as NAME.cpu and NAME.cuda.

find_path(NF_CMOCKA_INCLUDE_DIR cmocka.h REQUIRED)
find_library(NF_CMOCKA_LIBRARY cmocka REQUIRED)
find_package(Threads REQUIRED)

set(NF_TEST_CACHE_DIR "${CMAKE_CURRENT_BINARY_DIR}/kernel-cache")

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c harness/*.c)
add_library(nf_test_support STATIC ${support_sources})
target_include_directories(nf_test_support PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/src")
target_include_directories(nf_test_support SYSTEM PUBLIC "${NF_CMOCKA_INCLUDE_DIR}" "${NF_JANSSON_INCLUDE_DIR}")
target_compile_definitions(nf_test_support PUBLIC _GNU_SOURCE NF_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(nf_test_support
    PUBLIC neuralforge_static "${NF_CMOCKA_LIBRARY}" "${NF_JANSSON_LIBRARY}" nf_zip Threads::Threads m)

# nf_add_test(NAME [SOURCES file...] [PROGRAM target] [GPU] [ARGS arg...] [ENVIRONMENT A=B...] [LABELS label...]
#             [TIMEOUT seconds] [PRINTS pattern])
# Registers a test, which may exit with 77 to be skipped. It runs PROGRAM if that is given, and otherwise the target
# NAME_test, built from SOURCES (by default NAME_test.c) and linked with nf_test_support. GPU adds the label gpu.
# With PRINTS, the target must succeed and its output must match the extended regular expression.
function(nf_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 test "GPU" "PROGRAM;TIMEOUT;PRINTS" "SOURCES;ARGS;ENVIRONMENT;LABELS")
    if(NOT test_PROGRAM)
        set(test_PROGRAM ${name}_test)
        if(NOT test_SOURCES)
            set(test_SOURCES ${name}_test.c)
        endif()
        nf_add_test_program(${test_PROGRAM} ${test_SOURCES})
    endif()
    if(NOT test_TIMEOUT)
        set(test_TIMEOUT 300)
    endif()
    if(test_GPU)
        list(APPEND test_LABELS gpu)
    endif()
    # ctest runs tests side by side, so each keeps to two threads, which sleep when idle.
    set(environment "NF_CACHE_DIR=${NF_TEST_CACHE_DIR}" OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive
        OPENBLAS_NUM_THREADS=1 ${test_ENVIRONMENT})
    if(NOT "${test_ENVIRONMENT}" MATCHES NF_VENDOR_EPILOGUE) # or a timed search would decide which kernel is tested
        list(APPEND environment NF_VENDOR_EPILOGUE=0)
    endif()
    if(test_PRINTS) # PASS_REGULAR_EXPRESSION would ignore the exit code
        add_test(NAME ${name} COMMAND "${PROJECT_SOURCE_DIR}/tests/prints.sh" "${test_PRINTS}"
            $<TARGET_FILE:${test_PROGRAM}> ${test_ARGS})
    else()
        add_test(NAME ${name} COMMAND ${test_PROGRAM} ${test_ARGS})
    endif()
    set_tests_properties(${name} PROPERTIES
        SKIP_RETURN_CODE 77 TIMEOUT ${test_TIMEOUT} LABELS "${test_LABELS}" ENVIRONMENT "${environment}")
endfunction()

function(nf_add_test_program target)
    add_executable(${target} ${ARGN})
    target_link_libraries(${target} PRIVATE nf_test_support)
endfunction()

# Compiling kernels takes most of a GPU run, so a family is cut into shards that compile side by side.
function(nf_add_gpu_shards name program shards)
    foreach(shard RANGE 1 ${shards})
        set(suffix "")
        if(shards GREATER 1)
            set(suffix ".${shard}")
        endif()
        nf_add_test(${name}${suffix} PROGRAM ${program} GPU ARGS cuda --shard=${shard}/${shards} --timeout=40 ${ARGN})
        set_tests_properties(${name}${suffix} PROPERTIES COST ${shards}) # the longest families start first
    endforeach()
endfunction()

set(shards_attention 16)
set(shards_norm 8)
set(shards_channel_norm 4)
set(shards_pool 2)
set(shards_conv 2)
set(shards_pointwise 6)
set(shards_math 6)
set(shards_reduce 6)
set(shards_linear_gelu 4)
set(shards_linear_loss 3)
set(shards_block 4)
set(shards_cross_entropy 2)
set(shards_softmax 2)
set(shards_statistics 4)
set(shards_indexing 4)
set(shards_matmul 2)
set(shards_fused_linear 2)
set(shards_view 2)
set(shards_recurrent 3)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.c)
list(FILTER test_sources EXCLUDE REGEX "^(cuda|dist|llm)/")
foreach(source IN LISTS test_sources)
    get_filename_component(program "${source}" NAME_WE)
    string(REGEX REPLACE "_test$" "" name ${program})
    nf_add_test_program(${program} "${source}")
    file(STRINGS "${source}" runner REGEX "return (run_cases|RUN_ON_DEVICE)")
    if(NOT runner)
        nf_add_test(${name} PROGRAM ${program})
        continue()
    endif()
    nf_add_test(${name}.cpu PROGRAM ${program} ARGS cpu)
    if(DEFINED shards_${name})
        nf_add_gpu_shards(${name}.cuda ${program} ${shards_${name}})
    elseif(runner MATCHES run_cases)
        nf_add_gpu_shards(${name}.cuda ${program} 1)
    elseif(name MATCHES "^large")
        nf_add_test(${name}.cuda PROGRAM ${program} GPU ARGS cuda LABELS large)
        set_tests_properties(${name}.cuda PROPERTIES RESOURCE_LOCK gpu_memory)
    else()
        nf_add_test(${name}.cuda PROGRAM ${program} GPU ARGS cuda)
    endif()
endforeach()

# Each program compiles kernels of its own, so a GPU takes its share of them side by side.
foreach(shard RANGE 1 12)
    math(EXPR first "${shard} * 16")
    nf_add_test(random_programs.cuda.${shard} PROGRAM random_programs_test GPU ARGS cuda
        ENVIRONMENT NF_TEST_SEEDS=${first},16)
endforeach()

nf_add_test(devices.two_gpus PROGRAM devices_test GPU ARGS cuda ENVIRONMENT NF_TEST_REAL_GPUS=1)

target_link_libraries(doctor_test PRIVATE nf_commands)
target_link_libraries(exported_files_test PRIVATE nf_commands)
nf_add_test(command.doctor PROGRAM ${CMAKE_CURRENT_SOURCE_DIR}/cli/command.sh ARGS $<TARGET_FILE:neuralforge_command>)

# The kernels of older cards, forced. The filter f16 matches both half types. Attention has too many kernels to compile
# them all again, so it marks the cases for this.
foreach(tier mma portable)
    nf_add_gpu_shards(linear_gelu.cuda.${tier} linear_gelu_test 2 f16 ENVIRONMENT NF_KERNELS=${tier})
    nf_add_gpu_shards(attention.cuda.${tier} attention_test 4 _tiers/bf16 ENVIRONMENT NF_KERNELS=${tier})
endforeach()
nf_add_test(quant_product.cuda.mma PROGRAM quant_product_test GPU ARGS cuda ENVIRONMENT NF_KERNELS=mma)
nf_add_gpu_shards(attention.cuda.mma_f16 attention_test 1 d64_causal /f16 ENVIRONMENT NF_KERNELS=mma)
nf_add_gpu_shards(attention.cuda.portable_f32 attention_test 1 d64_causal /f32 ENVIRONMENT NF_KERNELS=portable)

nf_add_gpu_shards(linear_gelu.cuda.cublaslt linear_gelu_test 1 tanh f16 ENVIRONMENT NF_VENDOR_EPILOGUE=1)

nf_add_gpu_shards(conv.cuda.im2col conv_test ${shards_conv} ENVIRONMENT NF_CUDNN=none)

# Each public header must compile by itself, as strict C and, where there is a compiler for it, as C++.
find_program(NF_TEST_CXX NAMES c++ g++ clang++)
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/include/neuralforge/*.h")
set(strict -pedantic -Wall -Wextra -Werror -fsyntax-only)
add_test(NAME headers.c COMMAND "${CMAKE_C_COMPILER}" -std=c11 ${strict} -Wpadded -x c ${public_headers})
if(NF_TEST_CXX)
    add_test(NAME headers.cxx COMMAND "${NF_TEST_CXX}" -std=c++11 ${strict} -x c++ ${public_headers})
endif()

add_subdirectory(docs)

add_subdirectory(dist)

if(NF_WITH_LLM)
    add_subdirectory(llm)
endif()

if(NF_WITH_CUDA AND EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/cuda/CMakeLists.txt")
    add_subdirectory(cuda)
endif()
