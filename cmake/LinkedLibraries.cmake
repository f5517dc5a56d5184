# The libraries that a build links. Ours are static, so the installed package looks for these
# again with this file.

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PNG REQUIRED)

# Debian's CMake packages for these name files that it does not install, or no target.
find_package(PkgConfig REQUIRED)
pkg_check_modules(ddpm_blas REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(ddpm_archive REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(ddpm_icu REQUIRED IMPORTED_TARGET icu-uc)
pkg_check_modules(ddpm_toml REQUIRED IMPORTED_TARGET tomlplusplus)

# The optional libraries of ddpm::files. Each part that is found becomes the target ddpm::with_<part>.
set(DDPM_FILE_PARTS VIPS CSV HUB)
function(ddpm_find_file_part part problem)
  set(${problem} "" PARENT_SCOPE)
  if(TARGET ddpm::with_${part})
    return()
  endif()
  set(found "")
  set(VIPS_modules vips-cpp libjpeg libtiff-4 lcms2)  # libvips-dev brings the others
  set(VIPS_packages libvips-dev)
  set(HUB_modules libcurl libcrypto)
  set(HUB_packages "libcurl4-openssl-dev and libssl-dev")
  set(CSV_packages libcsv-dev)
  if(part STREQUAL "CSV")  # it has no pkg-config file
    find_library(DDPM_CSV_LIBRARY csv)
    set(found ${DDPM_CSV_LIBRARY})
  else()
    pkg_check_modules(ddpm_${part} QUIET IMPORTED_TARGET ${${part}_modules})
    if(ddpm_${part}_FOUND)
      set(found PkgConfig::ddpm_${part})
    endif()
  endif()
  if(found)
    add_library(ddpm::with_${part} INTERFACE IMPORTED)
    target_link_libraries(ddpm::with_${part} INTERFACE ${found})
  else()
    set(${problem} "a library was not found. Install ${${part}_packages}." PARENT_SCOPE)
  endif()
endfunction()
