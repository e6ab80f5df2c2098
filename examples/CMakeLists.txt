add_executable(vector_add vector_add.c)
target_link_libraries(vector_add PRIVATE neuralforge::neuralforge)

add_executable(custom_kernel custom_kernel.c)
target_link_libraries(custom_kernel PRIVATE neuralforge::neuralforge)

file(GLOB common_sources CONFIGURE_DEPENDS common/*.c)
add_library(example_common STATIC ${common_sources})
target_include_directories(example_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(example_common PUBLIC neuralforge::neuralforge m)

add_executable(priority priority.c)
target_link_libraries(priority PRIVATE neuralforge::neuralforge Threads::Threads)

foreach(program train_gpt train_lstm train_mlp)
    add_executable(${program} ${program}.c)
    target_link_libraries(${program} PRIVATE example_common)
endforeach()

add_executable(two_devices two_devices.c)
target_include_directories(two_devices SYSTEM PRIVATE "${NF_JANSSON_INCLUDE_DIR}")
target_link_libraries(two_devices PRIVATE example_common "${NF_JANSSON_LIBRARY}")

if(NF_BUILD_TESTS)
    nf_add_test(two_devices PROGRAM two_devices)
    nf_add_test(two_devices.cuda PROGRAM two_devices GPU ARGS --first sim:0@cuda --second sim:1@cuda)
    set_tests_properties(two_devices two_devices.cuda PROPERTIES
        PASS_REGULAR_EXPRESSION "to 0\\.0.*sim:1[^ ]* +[0-9.]+ +80[0-9] +12\\.7 .*simulated")

    nf_add_test(vector_add PROGRAM vector_add)
    set_tests_properties(vector_add PROPERTIES PASS_REGULAR_EXPRESSION "11 22 33 44, on ")

    nf_add_test(custom_kernel PROGRAM custom_kernel GPU)

    nf_add_test(priority PROGRAM priority ARGS cpu)
    set_tests_properties(priority PROPERTIES PASS_REGULAR_EXPRESSION "priority -1 +[1-9]")

    set(check ${CMAKE_CURRENT_SOURCE_DIR}/check_language.sh)
    foreach(program train_gpt train_lstm)
        foreach(name learns repeats resumes refuses)
            nf_add_test(${program}.${name} PROGRAM ${check} ARGS $<TARGET_FILE:${program}> ${name})
        endforeach()
        nf_add_test(${program}.cuda PROGRAM ${check} GPU ARGS $<TARGET_FILE:${program}> gpu)
    endforeach()

    nf_add_test(train_mlp PROGRAM train_mlp ARGS --device cpu --steps 100)
    set_tests_properties(train_mlp PROPERTIES PASS_REGULAR_EXPRESSION "last loss +0\\.0[01]")
endif()

find_package(ZLIB)
if(ZLIB_FOUND)
    add_executable(train_cnn train_cnn/main.c train_cnn/idx.c)
    target_link_libraries(train_cnn PRIVATE example_common ZLIB::ZLIB)
else()
    message(STATUS "neuralforge: not building train_cnn, which needs zlib (zlib1g-dev)")
endif()
if(ZLIB_FOUND AND NF_BUILD_TESTS)
    set(check ${CMAKE_CURRENT_SOURCE_DIR}/train_cnn/check.sh)
    foreach(name learns refuses)
        nf_add_test(train_cnn.${name} PROGRAM ${check} ARGS $<TARGET_FILE:train_cnn> ${name})
    endforeach()
    nf_add_test(train_cnn.cuda PROGRAM ${check} GPU ARGS $<TARGET_FILE:train_cnn> gpu)
endif()

add_subdirectory(llm)
if(TARGET example_llm)
    add_subdirectory(gpt2)
endif()
add_subdirectory(llama)
add_subdirectory(serve_lora)
