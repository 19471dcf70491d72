find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
  message(FATAL_ERROR "The C++ benchmarks need Google Benchmark (Debian: libbenchmark-dev)")
endif()

add_executable(lossops_call_cost call_cost.cpp)
target_link_libraries(lossops_call_cost PRIVATE lossops::lossops benchmark::benchmark)
