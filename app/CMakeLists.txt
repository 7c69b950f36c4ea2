file(GLOB_RECURSE sources CONFIGURE_DEPENDS cli/*.c tui/*.c)
add_library(app STATIC ${sources})
target_link_libraries(app PUBLIC experiments views cuda_backend PkgConfig::NCURSES)

add_subdirectory(lib)

set(python_dir ${CMAKE_INSTALL_DATADIR}/keysieve/python)
file(RELATIVE_PATH python_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/keysieve/python)
target_compile_definitions(experiments PUBLIC KEYSIEVE_PYTHON_FROM_BIN="${python_from_bin}")

add_executable(keysieve main.c)
target_link_libraries(keysieve PRIVATE app)
set_target_properties(keysieve PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/python SYMBOLIC COPY_ON_ERROR)

install(TARGETS keysieve)
install(DIRECTORY python/ DESTINATION ${python_dir} REGEX "/(__pycache__|build|[^/]*\\.egg-info)$" EXCLUDE)

# The program writes its own manual page and completion, from the rows that it parses flags by.
add_custom_command(TARGET keysieve POST_BUILD WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
                   COMMAND keysieve manual > keysieve.1 COMMAND keysieve completion > keysieve.bash)
install(FILES ${PROJECT_BINARY_DIR}/keysieve.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${PROJECT_BINARY_DIR}/keysieve.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME keysieve)
