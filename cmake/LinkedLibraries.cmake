# The libraries that every build links. Ours are static, so the installed package looks for these
# again with this file.

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PNG REQUIRED)

# Debian's CMake packages for these two name files that it does not install, or no target.
find_package(PkgConfig REQUIRED)
pkg_check_modules(ddpm_blas REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(ddpm_zip REQUIRED IMPORTED_TARGET libzip)
