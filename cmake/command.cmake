# The neuralforge command. It is linked statically, because it uses the library's internals. All but main.c is a library
# of its own, for the tests. The files of src/cli/cuda need the CUDA backend, and those of src/cli/llm
# libneuralforge-llm.
file(GLOB nf_command_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cli/*.c)
list(FILTER nf_command_sources EXCLUDE REGEX "/main\\.c$")
add_library(nf_commands STATIC EXCLUDE_FROM_ALL ${nf_command_sources})
target_include_directories(nf_commands PUBLIC src)
target_link_libraries(nf_commands PUBLIC neuralforge_static m PRIVATE nf_jansson)

if(NF_WITH_CUDA)
    file(GLOB nf_command_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cli/cuda/*.c)
    target_sources(nf_commands PRIVATE ${nf_command_sources})
    target_compile_definitions(nf_commands PUBLIC NFI_WITH_CUDA)
    target_include_directories(nf_commands PRIVATE .)
    target_include_directories(nf_commands SYSTEM PRIVATE ${NF_CUDA_INCLUDE_DIR})
endif()

if(NF_WITH_LLM)
    file(GLOB nf_command_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cli/llm/*.c)
    target_sources(nf_commands PRIVATE ${nf_command_sources} src/cli/options/options.c)
    target_compile_definitions(nf_commands PUBLIC NFI_WITH_LLM)
    target_link_libraries(nf_commands PRIVATE neuralforge_llm_static)
endif()

add_executable(neuralforge_command src/cli/main.c)
target_link_libraries(neuralforge_command PRIVATE nf_commands)
set_target_properties(neuralforge_command PROPERTIES OUTPUT_NAME neuralforge INSTALL_RPATH_USE_LINK_PATH ON)
