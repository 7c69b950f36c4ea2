add_library(cuda_backend STATIC absent.c)
target_link_libraries(cuda_backend PUBLIC engine)
