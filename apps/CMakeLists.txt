# What the commands do, apart from their flags. It is not installed.
ddpm_add_layer(jobs USES ddpm_models FOLDERS apps/common apps/jobs)
pkg_check_modules(ddpm_toml REQUIRED IMPORTED_TARGET GLOBAL tomlplusplus)
ddpm_link_libraries(ddpm_jobs PkgConfig::ddpm_toml)

find_package(CLI11 2 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# Objects, because the tests link them once more, with the simulator.
add_library(ddpm_commands OBJECT ${sources})
target_link_libraries(ddpm_commands PUBLIC ddpm::jobs PRIVATE CLI11::CLI11)
add_executable(ddpm)
target_link_libraries(ddpm PRIVATE ddpm_commands)
set_target_properties(ddpm PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Only flags are parsed here, and CLI11 is slow to optimise.
target_compile_options(ddpm_commands PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)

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
