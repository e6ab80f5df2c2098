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
