find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

add_compile_definitions(DDPM_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                        DDPM_PROGRAM="${PROJECT_BINARY_DIR}/ddpm"
                        DDPM_EXAMPLES_DIR="${PROJECT_BINARY_DIR}/examples")
if(DDPM_WITH_MPI AND MPIEXEC_EXECUTABLE)
  add_compile_definitions(DDPM_MPIEXEC="${MPIEXEC_EXECUTABLE}")
endif()

if(DDPM_WITH_CUDA)
  add_subdirectory(simulator)
endif()
set(simulating OFF)
if(DDPM_WITH_CUDA AND NOT DDPM_LINT)
  set(simulating ON)
  include(simulated/Simulated.cmake)
  execute_process(COMMAND nvidia-smi --list-gpus RESULT_VARIABLE has_no_gpu OUTPUT_QUIET ERROR_QUIET)
endif()
if(simulating AND TARGET ddpm)
  ddpm_add_simulated_program(ddpm-simulated $<TARGET_OBJECTS:ddpm_commands>
                             $<TARGET_OBJECTS:ddpm_main>)
  set_target_properties(ddpm-simulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set(tried ${PROJECT_BINARY_DIR}/try/variants.o)  # as in apps/
  set_source_files_properties(${tried} PROPERTIES EXTERNAL_OBJECT ON GENERATED ON)
  ddpm_add_simulated_program(ddpm-try-simulated ${tried} $<TARGET_OBJECTS:ddpm_commands>
                             $<TARGET_OBJECTS:ddpm_main>)
  set_target_properties(ddpm-try-simulated PROPERTIES EXCLUDE_FROM_ALL ON
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/try)
endif()

# The tests take longer to compile than to run.
if(NOT DDPM_SANITIZE)  # which has a lower level still
  add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<CONFIG:Debug>>>:-O1>)
endif()

function(ddpm_register_tests program prefix label filter)
  target_link_libraries(${program} PRIVATE GTest::gmock GTest::gtest_main rapidcheck)
  gtest_discover_tests(${program} TEST_PREFIX ${prefix}. TEST_FILTER ${filter}
                       DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${label} TIMEOUT 600
                                  ENVIRONMENT DDPM_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
endfunction()

# tests/<folder> becomes tests/<folder>_tests, with the ctest label <folder>. With ON_A_GPU it also
# becomes tests/<folder>_simulated_tests, whose `cuda` tests have the label `simulated`.
function(ddpm_add_tests folder layer)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  file(GLOB kernels CONFIGURE_DEPENDS ${folder}/*.cu)
  add_library(${folder}_test_objects OBJECT ${sources})
  target_link_libraries(${folder}_test_objects PUBLIC ${layer} GTest::gmock rapidcheck)
  add_executable(${folder}_tests)
  ddpm_add_sources(${folder}_tests ${kernels})
  target_link_libraries(${folder}_tests PRIVATE ${folder}_test_objects)

  set(filter *)
  set(cuda_tests */cuda*:Nccl.*)
  if(simulating AND ARGN STREQUAL ON_A_GPU)
    ddpm_add_simulated_program(${folder}_simulated_tests ${kernels}
                               $<TARGET_OBJECTS:${folder}_test_objects>)
    ddpm_register_tests(${folder}_simulated_tests simulated.${folder} simulated ${cuda_tests})
    if(folder MATCHES "backends|engine")  # Turing's tensor cores have instructions of their own
      add_test(NAME simulated.${folder}.MmaOnTuring COMMAND ${folder}_simulated_tests
               --gtest_filter=*Mma*/cuda)
      set_tests_properties(simulated.${folder}.MmaOnTuring PROPERTIES LABELS simulated ENVIRONMENT
                           "DDPM_SIMULATED_CARD=t4;DDPM_CACHE_DIR=${PROJECT_BINARY_DIR}/cache")
    endif()
    if(has_no_gpu)
      set(filter -${cuda_tests})
    endif()
  endif()
  if(folder STREQUAL "simulated")
    set(slow *OnCard.*:*EachCard.*:FlawedPlans.*:SimulatedTest.*)
    ddpm_register_tests(simulated_tests simulated simulated-whole-runs ${slow})
    set(filter -${slow})
  endif()
  ddpm_register_tests(${folder}_tests ${folder} ${folder} ${filter})
endfunction()

ddpm_add_tests(backends ddpm::kernels ON_A_GPU)
ddpm_add_tests(kernels ddpm::kernels ON_A_GPU)
ddpm_add_tests(io ddpm::files)
ddpm_add_tests(data ddpm::files)
ddpm_add_tests(engine ddpm::engine ON_A_GPU)
ddpm_add_tests(models ddpm::models ON_A_GPU)
ddpm_add_tests(cudnn ddpm::models)
if(TARGET ddpm)
  ddpm_add_tests(apps ddpm::models)
endif()
if(TARGET apps_tests)
  add_library(fault_library MODULE fault_library/inject.cpp)
  target_link_libraries(fault_library PRIVATE ${CMAKE_DL_LIBS})
  target_compile_definitions(apps_test_objects PRIVATE
                             DDPM_FAULT_LIBRARY="$<TARGET_FILE:fault_library>")
  add_dependencies(apps_tests ddpm ddpm_examples fault_library)
endif()
if(TARGET apps_tests AND DDPM_WITH_HUB)
  find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
  add_test(NAME apps.Hub COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/apps/hub_test.py)
  set_tests_properties(apps.Hub PROPERTIES LABELS apps TIMEOUT 300
                       ENVIRONMENT DDPM_PROGRAM=${PROJECT_BINARY_DIR}/ddpm)
endif()
if(TARGET ddpm_python AND NOT DDPM_LINT)
  add_test(NAME python.Package COMMAND ${Python_EXECUTABLE} -B -m pytest -q -p no:cacheprovider
                                       ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set_tests_properties(python.Package PROPERTIES LABELS python TIMEOUT 300 ENVIRONMENT
                       "PYTHONPATH=${PROJECT_BINARY_DIR}/python;DDPM_PROGRAM=${PROJECT_BINARY_DIR}/ddpm")
endif()
if(DDPM_WITH_CUDA AND TARGET ddpm)
  ddpm_add_tests(simulated "ddpm::models;ptx_interpreter")
  target_link_libraries(simulated_tests PRIVATE ptx_interpreter)
  target_compile_definitions(simulated_test_objects PRIVATE DDPM_NVCC="${CMAKE_CUDA_COMPILER}"
                             DDPM_SIMULATED_DIR="${CMAKE_CURRENT_BINARY_DIR}")
endif()
if(TARGET ddpm-simulated)
  add_subdirectory(simulated)
  add_dependencies(simulated_tests ddpm ddpm-simulated host_faults instructions kernel_faults
                   launch_faults custom_convolution transformer example_transformer)
endif()

add_subdirectory(course)
add_subdirectory(scripts)

# An empty program, built for XOP, which no CPU since 2015 has.
if(TARGET apps_tests AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  file(CONFIGURE OUTPUT empty_main.cpp CONTENT "int main() {}\n")
  add_executable(for_another_cpu ${PROJECT_SOURCE_DIR}/apps/cpu_check.cpp empty_main.cpp)
  target_compile_options(for_another_cpu PRIVATE -mxop)
  add_test(NAME apps.ABuildForAnotherCpuSaysSo COMMAND for_another_cpu)
  set_tests_properties(apps.ABuildForAnotherCpuSaysSo PROPERTIES LABELS apps
                       PASS_REGULAR_EXPRESSION "built for a CPU with XOP.*DDPM_NATIVE=OFF")
endif()
