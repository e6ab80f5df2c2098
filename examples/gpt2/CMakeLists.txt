add_library(gpt2_model STATIC config.c decoding.c model.c weights.c)
target_link_libraries(gpt2_model PUBLIC example_llm)

add_executable(gpt2 main.c finetune.c generate.c)
target_link_libraries(gpt2 PRIVATE gpt2_model)

if(NF_BUILD_TESTS)
    add_executable(gpt2_parts_test tests/parts_test.c tests/tiny.c)
    target_include_directories(gpt2_parts_test SYSTEM PRIVATE ${NF_CMOCKA_INCLUDE_DIR})
    target_link_libraries(gpt2_parts_test PRIVATE gpt2_model ${NF_CMOCKA_LIBRARY})

    set(check ${CMAKE_CURRENT_SOURCE_DIR}/tests/check.sh)
    set(programs $<TARGET_FILE:gpt2> $<TARGET_FILE:gpt2_parts_test>)
    nf_add_test(gpt2 PROGRAM ${check} ARGS ${programs} cpu)
    nf_add_test(gpt2.cuda PROGRAM ${check} GPU ARGS ${programs} cuda)
endif()
