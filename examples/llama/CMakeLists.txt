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

nf_add_model_tests(llama llama_folder tests/reference.c)
