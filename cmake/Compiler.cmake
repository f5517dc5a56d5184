# Compiler and linker flags. They apply to this project's folders, not to a project that uses it.

include(CheckLinkerFlag)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
# So that the libraries can go into a shared one, such as the Python module.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Gives each flag to the compiler of host code, whether CMake or nvcc starts it.
function(ddpm_add_host_flags)
  foreach(flag IN LISTS ARGN)
    add_compile_options($<$<COMPILE_LANGUAGE:CXX>:${flag}>
                        $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${flag}>)
  endforeach()
endfunction()

# These let loops with sqrt or comparisons vectorise. Unlike -ffast-math, they change no value.
ddpm_add_host_flags(-fno-math-errno -fno-trapping-math)
ddpm_add_host_flags(-fno-semantic-interposition)  # or position-independent code would inline less
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options(-O3)  # inside a project that chose no build type
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(native_flag -march=native)
  set(portable_flag -march=x86-64-v3)
else()
  set(native_flag -mcpu=native)
  set(portable_flag "")
endif()
if(DDPM_NATIVE)
  # "native" reads the same on every CPU, so Ninja and ccache would reuse another machine's objects.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} ${native_flag} -dM -E -x c++ /dev/null
                  OUTPUT_VARIABLE native_macros COMMAND_ERROR_IS_FATAL ANY)
  string(MD5 native_digest "${native_macros}")
  ddpm_add_host_flags(${native_flag})
  add_compile_definitions(DDPM_NATIVE_DIGEST=${native_digest})
else()
  ddpm_add_host_flags(${portable_flag})
endif()

# Designated initialisers leave fields out on purpose.
ddpm_add_host_flags(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CUDA_COMPILER_VERSION MATCHES "^12\\.[89]\\.")
  # The host code that these write makes g++ warn of the visibility of lambdas in unnamed namespaces.
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wno-attributes>)
endif()
if(DDPM_WERROR)
  ddpm_add_host_flags(-Werror)
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # g++ gives these falsely inside the standard library, as its inlining changes with the CPU.
    ddpm_add_host_flags(-Wno-error=dangling-pointer -Wno-error=maybe-uninitialized
                        -Wno-error=array-bounds -Wno-error=restrict -Wno-error=stringop-overflow
                        -Wno-error=stringop-overread)
  endif()
endif()

# Line numbers for Nsight and compute-sanitizer; they do not slow the code.
add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)

if(DDPM_SANITIZE OR DDPM_FUZZ)
  set(sanitizers -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all)
  if(DDPM_FUZZ)
    if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang OR DDPM_WITH_CUDA)
      message(FATAL_ERROR "DDPM_FUZZ needs -DCMAKE_CXX_COMPILER=clang++ and -DDDPM_CUDA=OFF.")
    endif()
    list(APPEND sanitizers -fsanitize=fuzzer-no-link)
  endif()
  ddpm_add_host_flags(${sanitizers} -fno-omit-frame-pointer -g1)
  add_compile_options(-Og)  # higher levels take up to several times as long to compile
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

  find_program(DDPM_CCACHE ccache)
  if(DDPM_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_NAMESPACE=ddpm${native_digest} ${DDPM_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  endif()

  foreach(linker mold lld)
    check_linker_flag(CXX -fuse-ld=${linker} DDPM_HAS_${linker})
    if(DDPM_HAS_${linker})
      add_link_options(-fuse-ld=${linker})
      break()
    endif()
  endforeach()
endif()
