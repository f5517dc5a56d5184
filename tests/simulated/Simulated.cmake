# Programs that run on the simulator. They are the real programs' objects, but for the .cu files,
# which are compiled once more as PTX that can be read.

function(ddpm_compile_for_simulator target)
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "75-virtual;80-virtual;90-virtual"
                                             CUDA_RUNTIME_LIBRARY None)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--no-compress>)
endfunction()

# The layers' files, and all that they link but NVIDIA's libraries: a call that the simulator lacks
# must fail to link. Their own kernels are never taken, since the simulated ones come first.
add_library(simulated_layers INTERFACE)
foreach(layer IN ITEMS ddpm_models ddpm_files ddpm_engine ddpm_kernels)
  if(NOT TARGET ${layer})
    continue()
  endif()
  get_target_property(libraries ${layer} LINK_LIBRARIES)
  list(FILTER libraries EXCLUDE REGEX "^(CUDA::|ddpm::|ddpm_)|INSTALL_INTERFACE|^::@")
  list(APPEND others ${libraries})
  target_link_libraries(simulated_layers INTERFACE $<TARGET_FILE:${layer}>)
  add_dependencies(simulated_layers ${layer})
endforeach()
target_link_libraries(simulated_layers INTERFACE simulator ${others})
foreach(property IN ITEMS COMPILE_DEFINITIONS COMPILE_OPTIONS)
  set_property(TARGET simulated_layers PROPERTY INTERFACE_${property}
               $<TARGET_PROPERTY:ddpm_kernels,INTERFACE_${property}>)
endforeach()

get_target_property(kernel_sources ddpm_kernels SOURCES)
list(FILTER kernel_sources INCLUDE REGEX "\\.cu$")
add_library(simulated_kernels OBJECT ${kernel_sources})
target_link_libraries(simulated_kernels PRIVATE ddpm::kernels)
ddpm_compile_for_simulator(simulated_kernels)

# From object libraries and .cu files.
function(ddpm_add_simulated_program target)
  add_executable(${target} ${ARGN} $<TARGET_OBJECTS:simulated_kernels>
                 $<TARGET_OBJECTS:simulator_observer>)
  target_link_libraries(${target} PRIVATE simulated_layers)
  ddpm_compile_for_simulator(${target})
endfunction()
