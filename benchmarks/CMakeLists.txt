add_library(bench_driver OBJECT driver.c)
target_link_libraries(bench_driver PUBLIC ${CMAKE_DL_LIBS} m)

add_executable(bench_kernels kernels/check.c kernels/generic.c kernels/main.c kernels/server.c kernels/table.c
                             kernels/timer.c kernels/work.c kernels/workload.c)
target_link_libraries(bench_kernels PRIVATE neuralforge::neuralforge bench_driver)

add_executable(bench_launch launch.c)
target_link_libraries(bench_launch PRIVATE neuralforge::neuralforge bench_driver)

add_executable(first_gelu startup/first_gelu.c)
target_link_libraries(first_gelu PRIVATE neuralforge::neuralforge m)

add_executable(bench_startup startup/main.c)
target_link_libraries(bench_startup PRIVATE bench_driver)
add_dependencies(bench_startup first_gelu)

if(NF_BUILD_TESTS)
    # One small work of each form. The program fails if a result differs from f64's.
    set(works "copy 3 MiB" "matmul 100^3" "eager add of 16 floats" "gelu none 200x33" "gelu tanh 7x64"
              "layernorm fwd+bwd 300x50" "rmsnorm fwd 5x64" "add+layernorm fwd 9x40" "add+rmsnorm fwd+bwd 130x24"
              "linear+gelu erf 20x16x24" "linear+gelu fwd+bwd 150x24x130" "attention fwd 1x1x33x8"
              "attention fwd+bwd 2x3x150x16 causal" "pointwise add 130x200 ab,ba" "pointwise gt 9x70 ab+1,a f32"
              "pointwise where 5x6x70 acb:2,c,ab" "reduce var 5x6x70 abc->ac" "reduce argmax 30x20 ba->")
    list(TRANSFORM works PREPEND --work=)
    nf_add_test(bench_kernels PROGRAM bench_kernels ARGS ${works})

    find_package(Python3 3.10 COMPONENTS Interpreter)
    if(Python3_FOUND)
        nf_add_test(bench_compare PROGRAM ${Python3_EXECUTABLE} ARGS -B ${CMAKE_CURRENT_SOURCE_DIR}/test_compare.py
                    ENVIRONMENT NF_BENCH_KERNELS=$<TARGET_FILE:bench_kernels>)
    endif()
endif()
