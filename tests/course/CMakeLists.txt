# scripts/exercise builds these when it needs them.
foreach(answers IN ITEMS exercises solutions)
  add_executable(course_${answers} EXCLUDE_FROM_ALL chapters_test.cpp)
  target_include_directories(course_${answers} PRIVATE ${PROJECT_SOURCE_DIR}/docs/course/${answers})
  target_link_libraries(course_${answers} PRIVATE ddpm::models GTest::gtest_main)
endforeach()
