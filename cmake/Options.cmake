# What a builder may choose. docs/building.md describes each option.

option(DDPM_NATIVE "Use every instruction of this machine's CPU" ON)
option(DDPM_APPS "Build the ddpm program and the examples" ${PROJECT_IS_TOP_LEVEL})
option(DDPM_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(DDPM_WERROR "Treat warnings as errors" OFF)
option(DDPM_SANITIZE "Check at run time with AddressSanitizer and UBSan" OFF)
option(DDPM_FUZZ "Build the fuzzers, and instrument everything for them (needs clang)" OFF)
option(DDPM_LINT "Only list every source as C++ for clang-tidy, which cannot read CUDA" OFF)
mark_as_advanced(DDPM_LINT)

function(ddpm_optional_part name description)
  set(DDPM_${name} AUTO CACHE STRING "${description}: AUTO, ON or OFF")
  set_property(CACHE DDPM_${name} PROPERTY STRINGS AUTO ON OFF)
  string(TOUPPER "${DDPM_${name}}" choice)
  if(NOT choice MATCHES "^(AUTO|ON|OFF|TRUE|FALSE|YES|NO|1|0)$")
    message(FATAL_ERROR "DDPM_${name} must be AUTO, ON or OFF, not '${DDPM_${name}}'.")
  endif()
  set(DDPM_WITH_${name} OFF PARENT_SCOPE)
endfunction()

ddpm_optional_part(CUDA "Run on NVIDIA GPUs")
ddpm_optional_part(NCCL "Sum gradients between GPUs")
ddpm_optional_part(MPI "Run as several processes")
ddpm_optional_part(VIPS "Read folders of images")

# Ends the search for an optional part. `problem` is empty when the part was found.
function(ddpm_settle name problem)
  string(TOUPPER "${DDPM_${name}}" choice)
  if(problem STREQUAL "")
    set(DDPM_WITH_${name} ON PARENT_SCOPE)
  elseif(choice STREQUAL "AUTO")
    message(STATUS "ddpm: building without ${name}: ${problem}")
  else()
    message(FATAL_ERROR "DDPM_${name} is ON, but ${problem}\n"
                        "To build without it, configure with -DDDPM_${name}=OFF.")
  endif()
endfunction()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug" FORCE)
endif()
