find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

add_compile_definitions(DDPM_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                        DDPM_PROGRAM="${PROJECT_BINARY_DIR}/ddpm"
                        DDPM_EXAMPLES_DIR="${PROJECT_BINARY_DIR}/examples")
if(DDPM_WITH_MPI AND MPIEXEC_EXECUTABLE)
  add_compile_definitions(DDPM_MPIEXEC="${MPIEXEC_EXECUTABLE}")
endif()
# The tests take longer to compile than to run.
add_compile_options($<$<NOT:$<CONFIG:Debug>>:-O1>)

# tests/<folder> becomes tests/<folder>_tests, with the ctest label <folder>.
function(ddpm_add_tests folder layer)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.cu)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_tests)
  ddpm_add_sources(${folder}_tests ${sources})
  target_link_libraries(${folder}_tests PRIVATE ${layer} GTest::gmock GTest::gtest_main rapidcheck)
  gtest_discover_tests(${folder}_tests TEST_PREFIX ${folder}. DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${folder} TIMEOUT 600
                                  ENVIRONMENT DDPM_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
endfunction()

ddpm_add_tests(backends ddpm::kernels)
ddpm_add_tests(kernels ddpm::kernels)
ddpm_add_tests(io ddpm::engine)
ddpm_add_tests(data ddpm::engine)
ddpm_add_tests(engine ddpm::engine)
ddpm_add_tests(models ddpm::models)
if(TARGET ddpm)
  ddpm_add_tests(apps ddpm::models)
endif()
if(TARGET apps_tests)
  add_library(fault_library MODULE fault_library/inject.cpp)
  target_link_libraries(fault_library PRIVATE ${CMAKE_DL_LIBS})
  target_compile_definitions(apps_tests PRIVATE DDPM_FAULT_LIBRARY="$<TARGET_FILE:fault_library>")
  add_dependencies(apps_tests ddpm ddpm_examples fault_library)
endif()

# An empty program, built for XOP, which no CPU since 2015 has.
if(TARGET apps_tests AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  file(CONFIGURE OUTPUT empty_main.cpp CONTENT "int main() {}\n")
  add_executable(for_another_cpu ${PROJECT_SOURCE_DIR}/apps/cpu_check.cpp empty_main.cpp)
  target_compile_options(for_another_cpu PRIVATE -mxop)
  add_test(NAME apps.ABuildForAnotherCpuSaysSo COMMAND for_another_cpu)
  set_tests_properties(apps.ABuildForAnotherCpuSaysSo PROPERTIES LABELS apps
                       PASS_REGULAR_EXPRESSION "built for a CPU with XOP.*DDPM_NATIVE=OFF")
endif()
