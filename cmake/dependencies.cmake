# Finds what the CPU backend needs, and sets NF_CPU_LINK_LIBRARIES.

# scripts/unpack-deps fills .deps/ for a machine that cannot install packages. Installed packages come first.
if(IS_DIRECTORY ${PROJECT_SOURCE_DIR}/.deps/usr)
    list(APPEND CMAKE_SYSTEM_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/usr)
endif()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)

# Found by name, since FindBLAS may settle on a reference BLAS that is many times slower.
find_library(NF_OPENBLAS_LIBRARY openblas)
find_path(NF_OPENBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas-pthread openblas-openmp openblas)
if(NOT NF_OPENBLAS_LIBRARY OR NOT NF_OPENBLAS_INCLUDE_DIR)
    message(FATAL_ERROR "OpenBLAS was not found. Install it (libopenblas-dev on Debian and Ubuntu), "
                        "or add its prefix to CMAKE_PREFIX_PATH.")
endif()
add_library(nf_openblas UNKNOWN IMPORTED)
set_target_properties(nf_openblas PROPERTIES IMPORTED_LOCATION ${NF_OPENBLAS_LIBRARY}
                                             INTERFACE_INCLUDE_DIRECTORIES ${NF_OPENBLAS_INCLUDE_DIR})

set(NF_CPU_LINK_LIBRARIES nf_openblas OpenMP::OpenMP_C Threads::Threads m ${CMAKE_DL_LIBS})
