# A user's project, which check.sh copies out of the tree along with examples/vector_add.c.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)

find_package(neuralforge 0.1 REQUIRED)

add_executable(cmake_shared vector_add.c)
target_link_libraries(cmake_shared PRIVATE neuralforge::neuralforge)

add_executable(cmake_static vector_add.c)
target_link_libraries(cmake_static PRIVATE neuralforge::neuralforge_static)
