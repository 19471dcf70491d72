find_package(GTest QUIET)
if(NOT GTest_FOUND)
  message(STATUS "lossops: GoogleTest is not installed; fetching it")
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  set(BUILD_GMOCK OFF)
  FetchContent_Declare(googletest
    GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.14.0 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(googletest)
endif()

add_executable(lossops_tests
  operator_table.cpp detection_rows.cpp embedding_rows.cpp
  operator_test.cpp no_grad_op_test.cpp api_test.cpp
  value_test.cpp "${PROJECT_SOURCE_DIR}/ops/dispatch/expr.cpp")
target_include_directories(lossops_tests PRIVATE "${PROJECT_SOURCE_DIR}")
# Parsing torch's headers is most of the compile time, so do it once, and do not optimise.
set_target_properties(lossops_tests PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
target_compile_options(lossops_tests PRIVATE -O0)
target_link_libraries(lossops_tests PRIVATE lossops::lossops GTest::gtest_main)

# The library exports none of its glue, so these tests link its objects.
get_target_property(objects lossops SOURCES)
get_target_property(libraries lossops LINK_LIBRARIES)
add_executable(lossops_glue_tests ${objects} glue_test.cpp)
target_include_directories(lossops_glue_tests PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(lossops_glue_tests PRIVATE -O0)
target_link_libraries(lossops_glue_tests PRIVATE ${libraries} GTest::gtest_main)
add_test(NAME glue COMMAND lossops_glue_tests)

# A capability that the processor lacks must not be forced: torch would use it unchecked.
file(STRINGS /proc/cpuinfo cpu_flags REGEX "^flags" LIMIT_COUNT 1)
foreach(isa IN LISTS LOSSOPS_ISAS)
  add_test(NAME cpu_${isa} COMMAND lossops_tests --gtest_filter=-*_cuda)
  string(REPLACE portable default capability ${isa})
  set_tests_properties(cpu_${isa} PROPERTIES ENVIRONMENT ATEN_CPU_CAPABILITY=${capability})
  if(NOT isa STREQUAL "portable")
    if(NOT cpu_flags MATCHES " ${isa}")
      set_tests_properties(cpu_${isa} PROPERTIES DISABLED ON)
    endif()
    add_test(NAME ${isa}_code_stays_in_its_namespace
      COMMAND "${CMAKE_COMMAND}" -DNM=${CMAKE_NM} -DISA=${isa}
              "-DOBJECTS=$<TARGET_OBJECTS:lossops_${isa}>"
              -P "${CMAKE_CURRENT_SOURCE_DIR}/check_weak_symbols.cmake")
  endif()
endforeach()

if(LOSSOPS_WITH_CUDA)
  # nvcc silently compiles a call from the host to a __device__ function into exit(1).
  add_test(NAME host_code_calls_no_device_function
    COMMAND "${CMAKE_NM}" --undefined-only --print-file-name "$<TARGET_OBJECTS:lossops_cuda>"
    COMMAND_EXPAND_LISTS)
  set_tests_properties(host_code_calls_no_device_function PROPERTIES
    FAIL_REGULAR_EXPRESSION " U exit\n")

  # The library's own objects on a simulated GPU, for tests/deploy/test_launch_limits.py.
  list(FILTER objects EXCLUDE REGEX "lossops_cuda_runtime|lossops_hopper")
  add_library(lossops_simulated_gpu MODULE ${objects} simulated_gpu.cpp)
  set_target_properties(lossops_simulated_gpu PROPERTIES
    OUTPUT_NAME lossops LIBRARY_OUTPUT_DIRECTORY simulated_gpu)
  target_include_directories(lossops_simulated_gpu PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(lossops_simulated_gpu PRIVATE
    lossops::torch "${LOSSOPS_TORCH_ROOT}/lib/libc10_cuda.so" CUDA::toolkit ${CMAKE_DL_LIBS})
  # Without -Bsymbolic, the real CUDA runtime that torch loads could take the calls.
  target_link_options(lossops_simulated_gpu PRIVATE LINKER:--no-undefined,-Bsymbolic)
endif()

add_test(NAME cuda COMMAND lossops_tests --gtest_filter=*_cuda)
set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

# Never built here. The target gives clang-tidy the file's compile command.
add_library(lossops_load_and_step OBJECT EXCLUDE_FROM_ALL ../deploy/load_and_step.cpp)
target_link_libraries(lossops_load_and_step PRIVATE lossops::torch)
