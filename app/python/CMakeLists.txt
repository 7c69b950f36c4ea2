# What pip runs, to put libkeysieve inside the package. In a checkout it builds the library. In the copy of this folder
# that comes with an installed keysieve, it takes the library that was installed with it.
cmake_minimum_required(VERSION 3.22)
project(keysieve_wheel LANGUAGES C)

set(into DESTINATION keysieve/lib COMPONENT wheel)
cmake_path(SET checkout NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
if(EXISTS ${checkout}/engine/ops/keysieve.h)
  set(KEYSIEVE_LIBRARY_ONLY ON)
  add_subdirectory(${checkout} keysieve)
  install(PROGRAMS $<TARGET_FILE:keysieve_library> RENAME libkeysieve.so.0 ${into})
  if(TARGET keysieve_files)
    install(TARGETS keysieve_files LIBRARY ${into})
  endif()
  return()
endif()

cmake_path(SET prefix NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
file(GLOB installed ${prefix}/lib*/libkeysieve.so.0 ${prefix}/lib/*/libkeysieve.so.0)
if(NOT installed)
  message(FATAL_ERROR "This folder lies neither in a checkout of keysieve nor in an installed one, so there is no library")
endif()
add_custom_target(keysieve_library) # There is nothing to build.
list(GET installed 0 link)
file(REAL_PATH ${link} library)
cmake_path(GET library PARENT_PATH folder)
install(PROGRAMS ${library} RENAME libkeysieve.so.0 ${into})
install(PROGRAMS ${folder}/libkeysieve_files.so ${into})
