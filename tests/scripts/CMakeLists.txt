find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# tests/scripts/NAME_test.py becomes the test scripts.NAME.
file(GLOB suites CONFIGURE_DEPENDS *_test.py)
if(NOT TARGET ddpm-try-simulated)
  list(FILTER suites EXCLUDE REGEX "/try_test\\.py$")
endif()
foreach(suite IN LISTS suites)
  string(REGEX REPLACE ".*/(.*)_test\\.py" "\\1" name ${suite})
  add_test(NAME scripts.${name} COMMAND Python3::Interpreter -B ${suite})
  set_tests_properties(scripts.${name} PROPERTIES LABELS scripts TIMEOUT 300
                       ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/scripts)
endforeach()
if(TARGET ddpm-try-simulated)
  set_tests_properties(scripts.try PROPERTIES LABELS simulated-whole-runs TIMEOUT 900
                       ENVIRONMENT DDPM_BUILD=${PROJECT_BINARY_DIR})
endif()
