# nf_cuda_mock: a program that links it runs the CUDA backend's host code against the mock. See mock.h.

file(GLOB mock_sources CONFIGURE_DEPENDS *.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${mock_sources})
add_library(nf_cuda_mock OBJECT ${mock_sources})
target_compile_options(nf_cuda_mock PRIVATE -Wno-unused-parameter)
target_link_libraries(nf_cuda_mock PUBLIC nf_cuda_test_support)

# Some toolkits rename a function to its second version with a macro.
set(wrapped nfi_library_find nfi_library_open)
foreach(source IN LISTS mock_sources)
    file(READ "${source}" text)
    string(REGEX MATCHALL "\nMOCK\\([A-Za-z]+" names "${text}")
    list(TRANSFORM names REPLACE "\nMOCK\\(" "")
    list(TRANSFORM names APPEND _v2 OUTPUT_VARIABLE second_versions)
    list(APPEND wrapped ${names} ${second_versions})
endforeach()
list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")
target_link_options(nf_cuda_mock INTERFACE ${wrapped})
