// The operators that have no gradient: boxes to targets, and heatmaps back to boxes.
#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "devices.h"
#include "lossops/functional.h"

namespace lossops::testing {
namespace {

class NoGradOpTest : public ::testing::TestWithParam<at::DeviceType> {
 protected:
  void SetUp() override { set_up_for(GetParam()); }
};

TEST_P(NoGradOpTest, PeaksAreThoseOfMaxPoolAndTopK) {
  for (const int64_t width : {1, 7, 16, 33, 1030}) {
    for (const int64_t kernel : {1, 3, 5}) {
      const int64_t cells = 21 * width;
      const at::Tensor heatmap =
          (at::randperm(6 * cells).view({2, 3, 21, width}) + 1.0).to(GetParam());
      const at::Tensor peaks =
          heatmap * (heatmap == at::max_pool2d(heatmap, kernel, 1, kernel / 2));
      const auto [best, where] = peaks.flatten(1).topk(4);
      const auto [scores, labels, index] = heatmap_peaks(heatmap, 4, kernel);
      EXPECT_TRUE(at::equal(scores, best));
      EXPECT_TRUE(at::equal(labels * cells + index, where));
    }
  }
}

TEST_P(NoGradOpTest, DecodingTheTargetsGivesTheBoxBack) {
  const at::Tensor box = at::tensor({60.5F, 2.0F, 130.0F, 91.5F}).view({1, 1, 4}).to(GetParam());
  const at::Tensor label = at::ones({1, 1}, box.options().dtype(at::kLong));
  const auto [heatmap, index, wh, reg] =
      centernet_targets(4 * box, label, 2, 70, 101, 0.7, 0, "original", 4);
  EXPECT_EQ(index.item<int64_t>(), 46 * 101 + 95);
  const auto everywhere = [](const at::Tensor& pair) {
    return pair.view({1, 2, 1, 1}).expand({1, 2, 70, 101});
  };
  const auto [boxes, scores, labels] =
      centernet_decode(heatmap, everywhere(wh), everywhere(reg), 1, 3, false, 4);
  EXPECT_TRUE(at::equal(boxes, 4 * box));
  EXPECT_TRUE(at::equal(labels, label));
  EXPECT_EQ(scores.item<float>(), 1);
}

INSTANTIATE_TEST_SUITE_P(Detection, NoGradOpTest, ::testing::Values(at::kCPU, at::kCUDA),
                         [](const ::testing::TestParamInfo<at::DeviceType>& info) {
                           return "on_" + c10::DeviceTypeName(info.param, /*lower_case=*/true);
                         });

}  // namespace
}  // namespace lossops::testing
