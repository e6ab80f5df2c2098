# The tokenizer and the generation of text, for any language model.
find_library(NF_PCRE2_LIBRARY pcre2-8)
find_path(NF_PCRE2_INCLUDE_DIR pcre2.h)
if(NOT NF_PCRE2_LIBRARY OR NOT NF_PCRE2_INCLUDE_DIR)
    message(STATUS "neuralforge: not building gpt2 and llama, which need PCRE2 (libpcre2-dev)")
    return()
endif()

add_library(example_llm STATIC
    bpe.c
    decoder.c
    files.c
    generation.c
    input.c
    settings.c
    stored.c
    tokenizer.c
    tokenizer_load.c
    tokenizer_steps.c
)
target_include_directories(example_llm SYSTEM PRIVATE ${NF_PCRE2_INCLUDE_DIR})
target_link_libraries(example_llm PUBLIC example_common nf_jansson PRIVATE ${NF_PCRE2_LIBRARY})

# Runs a model's tests/check.sh on each device. Its tests/parts_test.c is built with `support`, and links `library`.
function(nf_add_model_tests program library support)
    if(NOT NF_BUILD_TESTS)
        return()
    endif()
    add_executable(${program}_parts_test tests/parts_test.c ${support})
    target_include_directories(${program}_parts_test SYSTEM PRIVATE ${NF_CMOCKA_INCLUDE_DIR})
    target_link_libraries(${program}_parts_test PRIVATE ${library} ${NF_CMOCKA_LIBRARY})

    set(check ${CMAKE_CURRENT_SOURCE_DIR}/tests/check.sh)
    set(programs $<TARGET_FILE:${program}> $<TARGET_FILE:${program}_parts_test>)
    nf_add_test(${program} PROGRAM ${check} ARGS ${programs} cpu)
    nf_add_test(${program}.cuda PROGRAM ${check} GPU ARGS ${programs} cuda)
endfunction()
