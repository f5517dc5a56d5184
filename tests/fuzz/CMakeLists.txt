# One libFuzzer program for each NAME_fuzzer.cpp. scripts/fuzz builds and runs them.
file(GLOB fuzzer_sources CONFIGURE_DEPENDS *_fuzzer.cpp)
foreach(source IN LISTS fuzzer_sources)
  get_filename_component(fuzzer ${source} NAME_WE)
  add_executable(${fuzzer} ${source})
  target_link_libraries(${fuzzer} PRIVATE ddpm_models)
  target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
  set_target_properties(${fuzzer} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/fuzzers)
endforeach()
