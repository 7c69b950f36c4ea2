pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each test_*.c is a program. The other C files are helpers that all of them share.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
set(programs ${sources})
list(FILTER programs INCLUDE REGEX "(^|/)test_[^/]*$")
list(FILTER sources EXCLUDE REGEX "(^|/)test_[^/]*$")

add_library(test_support STATIC ${sources})
target_compile_definitions(test_support PUBLIC SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}")
target_link_libraries(test_support PUBLIC PkgConfig::CMOCKA app)

foreach(source IN LISTS programs)
  string(REGEX REPLACE "test_|\\.c$" "" name ${source})
  string(REPLACE "/" "_" name ${name})
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE test_support)
  if(source MATCHES "^app/")
    add_dependencies(test_${name} keysieve)
  endif()
  # A program under backends/ takes the back end to test, and exits with 77 if this machine lacks it.
  if(source MATCHES "^backends/")
    foreach(backend reference cpu cpu-portable cuda cuda-portable)
      add_test(NAME ${name}.${backend} COMMAND test_${name} ${backend})
      set_tests_properties(${name}.${backend} PROPERTIES SKIP_RETURN_CODE 77)
    endforeach()
  else()
    add_test(NAME ${name} COMMAND test_${name})
  endif()
endforeach()

target_link_libraries(test_app_library PRIVATE keysieve_library)
