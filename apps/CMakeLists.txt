find_package(CLI11 2 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(program_only main.cpp memory_check.cpp)
list(TRANSFORM program_only PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(REMOVE_ITEM sources ${program_only})
# Objects, because the Python module and the simulated program link them too.
add_library(ddpm_commands OBJECT ${sources})
add_library(ddpm_main OBJECT ${program_only})
foreach(objects IN ITEMS ddpm_commands ddpm_main)
  target_link_libraries(${objects} PUBLIC ddpm::models CLI11::CLI11)
  # Only flags are parsed here, and CLI11 is slow to optimise.
  target_compile_options(${objects} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
endforeach()
add_executable(ddpm)
target_link_libraries(ddpm PRIVATE ddpm_commands ddpm_main)
set_target_properties(ddpm PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The same program with one more object, which scripts/try compiles.
if(DDPM_WITH_CUDA AND NOT DDPM_LINT)
  set(tried ${PROJECT_BINARY_DIR}/try/variants.o)
  set_source_files_properties(${tried} PROPERTIES EXTERNAL_OBJECT ON GENERATED ON)
  add_executable(ddpm-try EXCLUDE_FROM_ALL ${tried})
  target_link_libraries(ddpm-try PRIVATE ddpm_commands ddpm_main)
  set_target_properties(ddpm-try PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/try)
endif()

if(DDPM_PYTHON)
  add_subdirectory(python)
endif()

# apps/examples/NAME.cpp or NAME.cu becomes examples/NAME, the target example_NAME.
add_custom_target(ddpm_examples)
file(GLOB examples CONFIGURE_DEPENDS examples/*.cpp examples/*.cu)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  add_executable(example_${name})
  ddpm_add_sources(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE ddpm::models)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
  add_dependencies(ddpm_examples example_${name})
endforeach()
