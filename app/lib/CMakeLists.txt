add_library(keysieve_library SHARED linkage.c)
target_include_directories(keysieve_library INTERFACE ${PROJECT_SOURCE_DIR}/engine/ops)
target_link_libraries(keysieve_library PRIVATE entry_points cuda_backend ${CMAKE_DL_LIBS})
set(headers keysieve.h keysieve_ops.h)
list(TRANSFORM headers PREPEND ${PROJECT_SOURCE_DIR}/engine/ops/)
set_target_properties(keysieve_library PROPERTIES OUTPUT_NAME keysieve VERSION ${PROJECT_VERSION} SOVERSION 0
                      PUBLIC_HEADER "${headers}")

# The library loads this module when a parameter names a file.
if(TARGET engine)
  set(module keysieve_files)
  add_library(keysieve_files MODULE files_module.c)
  target_link_libraries(keysieve_files PRIVATE engine)
  add_dependencies(keysieve_library keysieve_files)
endif()

foreach(target keysieve_library ${module})
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
          PUBLIC_HEADER DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()

foreach(example example paged_example)
  add_executable(keysieve_${example} ${example}.c)
  target_link_libraries(keysieve_${example} PRIVATE keysieve_library)
  set_target_properties(keysieve_${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/app)
endforeach()
