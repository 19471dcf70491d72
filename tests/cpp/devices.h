#pragma once

#include <ATen/Context.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>

namespace lossops::testing {

// For a fixture's SetUp: seeds the generator, and skips the test if the device is missing.
inline void set_up_for(at::DeviceType device) {
  at::manual_seed(0);
  if (device == at::kCUDA && !at::hasCUDA()) {
    const char* required = std::getenv("LOSSOPS_REQUIRE_CUDA");
    ASSERT_FALSE(required != nullptr && std::string_view(required) == "1")
        << "LOSSOPS_REQUIRE_CUDA=1, but there is no CUDA device";
    GTEST_SKIP() << "needs a CUDA device";
  }
}

}  // namespace lossops::testing
