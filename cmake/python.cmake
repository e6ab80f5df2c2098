# What a wheel holds beside python/neuralforge: the library, the command, and the declarations read from the headers.
find_package(Python REQUIRED COMPONENTS Interpreter)

set(nf_header_reader ${PROJECT_SOURCE_DIR}/python/neuralforge/_headers.py)
set(nf_declarations ${PROJECT_BINARY_DIR}/declarations.json)
file(GLOB nf_public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/neuralforge/*.h)
add_custom_command(OUTPUT ${nf_declarations}
                   COMMAND Python::Interpreter -I ${nf_header_reader} ${PROJECT_SOURCE_DIR}/include/neuralforge
                           ${nf_declarations}
                   DEPENDS ${nf_header_reader} ${nf_public_headers} VERBATIM)
add_custom_target(neuralforge_declarations ALL DEPENDS ${nf_declarations})

# A wheel cannot hold symbolic links, so the library has one name.
set_property(TARGET neuralforge PROPERTY VERSION)
set_property(TARGET neuralforge PROPERTY SOVERSION)
install(TARGETS neuralforge neuralforge_command DESTINATION neuralforge/_native)
install(FILES ${nf_declarations} DESTINATION neuralforge/_native)
