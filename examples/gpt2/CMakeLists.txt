add_library(gpt2_model STATIC config.c decoding.c model.c weights.c)
target_link_libraries(gpt2_model PUBLIC example_llm)

add_executable(gpt2 main.c finetune.c generate.c)
target_link_libraries(gpt2 PRIVATE gpt2_model)

nf_add_model_tests(gpt2 gpt2_model tests/tiny.c)
