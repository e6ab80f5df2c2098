# The model by itself, which other examples and the benchmarks use too.
add_library(llama_model STATIC model.c)
target_link_libraries(llama_model PUBLIC example_common)

if(NOT TARGET example_llm)
    return()
endif()

add_library(llama_folder STATIC config.c weights.c)
target_link_libraries(llama_folder PUBLIC llama_model example_llm)

add_executable(llama main.c)
target_link_libraries(llama PRIVATE llama_folder)

if(NF_BUILD_TESTS)
    add_executable(llama_parts_test tests/parts_test.c tests/reference.c)
    target_include_directories(llama_parts_test SYSTEM PRIVATE ${NF_CMOCKA_INCLUDE_DIR})
    target_link_libraries(llama_parts_test PRIVATE llama_folder ${NF_CMOCKA_LIBRARY})

    set(check ${CMAKE_CURRENT_SOURCE_DIR}/tests/check.sh)
    set(programs $<TARGET_FILE:llama> $<TARGET_FILE:llama_parts_test>)
    nf_add_test(llama PROGRAM ${check} ARGS ${programs} cpu)
    nf_add_test(llama.cuda PROGRAM ${check} GPU ARGS ${programs} cuda)
endif()
