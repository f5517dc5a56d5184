# The small programs that the simulator's own tests run.
string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
set(CMAKE_CUDA_FLAGS_${type} "")  # optimised host code loses its calls' lines, and `assert`
foreach(name IN ITEMS host_faults instructions kernel_faults)
  add_executable(${name} programs/${name}.cu)
  target_link_libraries(${name} PRIVATE simulator)
  ddpm_compile_for_simulator(${name})
  # Each sum is rounded alone, as on the host.
  target_compile_options(${name} PRIVATE -std=c++20 --expt-relaxed-constexpr -fmad=false
                         -Xcompiler=-gdwarf-4)
endforeach()
ddpm_add_simulated_program(launch_faults programs/launch_faults.cu)
target_include_directories(launch_faults SYSTEM PRIVATE ${DDPM_RANDOM123_INCLUDE_DIR})
ddpm_add_simulated_program(custom_convolution ${PROJECT_SOURCE_DIR}/apps/examples/custom_convolution.cu)
ddpm_add_simulated_program(transformer ${PROJECT_SOURCE_DIR}/apps/examples/transformer.cpp)
set_target_properties(host_faults instructions kernel_faults launch_faults custom_convolution transformer
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
