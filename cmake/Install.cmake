# `cmake --install` and CPack: the program, the libraries, their headers and a CMake package.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
include(${CMAKE_CURRENT_LIST_DIR}/PublicHeaders.cmake)

if(TARGET ddpm)
  # So that the installed program finds NVIDIA's libraries where the build found them.
  set_target_properties(ddpm PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ddpm)
endif()
install(TARGETS ddpm_kernels ddpm_engine ddpm_files ddpm_models EXPORT ddpm)
foreach(header IN LISTS DDPM_PUBLIC_HEADERS)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/ddpm/${folder})
endforeach()
install(FILES LICENSE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ddpm)
configure_file(cmake/ddpmConfig.cmake.in package/ddpmConfig.cmake @ONLY)
# Every later release serves a project that asks for an earlier one.
write_basic_package_version_file(package/ddpmConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT ddpm NAMESPACE ddpm:: FILE ddpmTargets.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/package/ddpmConfig.cmake
              ${PROJECT_BINARY_DIR}/package/ddpmConfigVersion.cmake
              cmake/LinkedLibraries.cmake cmake/NvidiaLibraries.cmake
        DESTINATION ${package_folder})

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The ddpm.cu authors")
set(CPACK_PACKAGE_DESCRIPTION "The ddpm program, and its C++ libraries with a CMake package.")
set(CPACK_PACKAGE_FILE_NAME ddpm-${PROJECT_VERSION}-cpu-${CMAKE_SYSTEM_PROCESSOR})
if(DDPM_WITH_CUDA)
  set(CPACK_PACKAGE_FILE_NAME
      ddpm-${PROJECT_VERSION}-cuda${CUDAToolkit_VERSION_MAJOR}-${CMAKE_SYSTEM_PROCESSOR})
endif()
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(DDPM_NATIVE)
  set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_BINARY_DIR}/package/RefuseNative.cmake)
  file(WRITE ${CPACK_PROJECT_CONFIG_FILE}
       "message(FATAL_ERROR \"This build runs only on CPUs like this machine's. For a package, "
       "use the preset 'package' or configure with -DDDPM_NATIVE=OFF.\")\n")
endif()
include(CPack)
