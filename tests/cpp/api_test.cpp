// The C++ interface's conventions: exception types, and the behaviour of torch::nn modules.
#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/container/any.h>

#include "lossops/functional.h"
#include "lossops/modules.h"

namespace lossops::testing {
namespace {

TEST(Functions, AnUnknownReductionIsAValueError) {
  const at::Tensor ones = at::ones({3});
  EXPECT_THROW(lossops::hinge_embedding_loss(ones, ones, 1.0, "average"), c10::ValueError);
}

TEST(Functions, ALabelOutOfRangeIsAnIndexError) {
  EXPECT_THROW(lossops::poly_loss(at::ones({1, 3}), at::full({1}, 3, at::kLong)), c10::IndexError);
}

TEST(Modules, OptionsCanChangeAfterConstruction) {
  HingeEmbeddingLoss loss;
  loss->options.margin(5);
  EXPECT_EQ(loss(at::ones({1}), -at::ones({1})).item<float>(), 4);
}

TEST(Modules, ClassWeightsFollowTheModulesType) {
  const at::Tensor weight = at::ones({3});
  PolyLoss loss(PolyLossOptions().weight(weight));
  loss->to(at::kDouble);
  EXPECT_EQ(loss->weight.scalar_type(), at::kDouble);
  EXPECT_EQ(weight.scalar_type(), at::kFloat);
}

TEST(Modules, ACloneKeepsTheOptionsAndOwnsItsWeights) {
  PolyLoss original(PolyLossOptions().epsilon(3).weight(at::ones({3})));
  const auto clone = std::dynamic_pointer_cast<PolyLossImpl>(original->clone());
  original->weight.zero_();
  EXPECT_EQ(clone->options.epsilon(), 3);
  EXPECT_TRUE(at::equal(clone->weight, at::ones({3})));
}

TEST(Modules, PolyLossDividesByANormalizer) {
  const at::Tensor logits = at::randn({2, 3});
  const at::Tensor labels = at::arange(2);
  EXPECT_TRUE(
      at::equal(PolyLoss()(logits, labels, at::full({}, 8)), PolyLoss()(logits, labels) / 4));
}

TEST(Modules, AnAnyModuleMayLeaveOutTheOptionalTensors) {
  at::Tensor ones = at::ones({2, 3});
  EXPECT_TRUE(
      at::equal(torch::nn::AnyModule(PolyLoss()).forward(ones, ones), poly_loss(ones, ones)));
  EXPECT_TRUE(at::equal(torch::nn::AnyModule(PolyFocalLoss()).forward(ones, ones),
                        poly_focal_loss(ones, ones)));
  EXPECT_TRUE(at::equal(torch::nn::AnyModule(LogisticRankingLoss()).forward(ones, ones),
                        logistic_ranking_loss(ones, ones)));
}

TEST(Modules, AnAnyModuleMayLeaveOutAnOptionalNumber) {
  at::Tensor embeddings = at::randn({4, 3});
  at::Tensor labels = at::arange(4) % 2;
  EXPECT_TRUE(at::equal(torch::nn::AnyModule(BatchTripletLoss()).forward(embeddings, labels),
                        batch_triplet_loss(embeddings, labels)));
}

TEST(Modules, TheDropInLossesMatchATen) {
  const at::Tensor x = at::randn({2, 3});
  const at::Tensor y = at::rand({2, 3});
  const at::Tensor w = at::rand({3});
  CrossEntropyLoss classes(CrossEntropyLossOptions().weight(w));
  EXPECT_TRUE(at::allclose(classes(x, y), at::cross_entropy_loss(x, y, w)));
  EXPECT_TRUE(at::allclose(BCEWithLogitsLoss()(x, y), at::binary_cross_entropy_with_logits(x, y)));
}

TEST(Modules, ALinearHeadMatchesATenInChunksOrWhole) {
  const std::vector<at::Tensor> head{at::randn({7, 3}).requires_grad_(),
                                     at::randn({1031, 3}).requires_grad_(),
                                     at::randn({1031}).requires_grad_()};
  const at::Tensor labels = at::randint(1031, {7}, at::kLong);
  const at::Tensor expected = at::cross_entropy_loss(at::linear(head[0], head[1], head[2]), labels,
                                                     {}, at::Reduction::Mean, -100, 0.1);
  const std::vector<at::Tensor> derivatives = torch::autograd::grad({expected}, head);
  for (const int64_t chunk_size : {2, 7}) {
    LinearCrossEntropyLoss criterion(
        LinearCrossEntropyLossOptions().label_smoothing(0.1).chunk_size(chunk_size));
    const at::Tensor loss = criterion(head[0], head[1], labels, head[2]);
    EXPECT_TRUE(at::allclose(loss, expected));
    const std::vector<at::Tensor> gradients = torch::autograd::grad({loss}, head);
    for (size_t i = 0; i < head.size(); ++i) {
      EXPECT_TRUE(at::allclose(gradients[i], derivatives[i], 1e-4, 1e-6));
    }
  }
}

TEST(Modules, InfoNCEMatchesATenInChunksOrWhole) {
  const std::vector<at::Tensor> inputs{at::randn({7, 3}).requires_grad_(),
                                       at::randn({7, 3}).requires_grad_(),
                                       at::full({}, 2.0).requires_grad_()};
  const at::Tensor logits = inputs[2] * inputs[0].mm(inputs[1].t());
  const at::Tensor expected = -(logits.log_softmax(0) + logits.log_softmax(1)).trace() / 14;
  const std::vector<at::Tensor> derivatives = torch::autograd::grad({expected}, inputs);
  for (const int64_t chunk_size : {2, 7}) {
    InfoNCELoss criterion(
        InfoNCELossOptions().symmetric(true).normalize(false).chunk_size(chunk_size));
    const at::Tensor loss = criterion(inputs[0], inputs[1], inputs[2]);
    EXPECT_TRUE(at::allclose(loss, expected));
    const std::vector<at::Tensor> gradients = torch::autograd::grad({loss}, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      EXPECT_TRUE(at::allclose(gradients[i], derivatives[i], 1e-4, 1e-6));
    }
  }
}

TEST(Modules, DiceAndCrossEntropyMatchATen) {
  const at::Tensor logits = at::randn({2, 3, 40});
  const at::Tensor labels = at::randint(3, {2, 40}, at::kLong);
  const at::Tensor p = logits.softmax(1);
  const at::Tensor one_hot = at::one_hot(labels, 3).transpose(1, 2);
  const at::Tensor dice = 1 - (2 * (p * one_hot).sum(2) / (p + one_hot).sum(2)).mean();
  DiceCrossEntropyLoss criterion(DiceCrossEntropyLossOptions().smooth(0).dice_weight(2));
  EXPECT_TRUE(
      at::allclose(criterion(logits, labels), 2 * dice + at::cross_entropy_loss(logits, labels)));
  EXPECT_TRUE(at::allclose(std::get<1>(segmentation_sums(logits, labels)), p.sum(2)));
}

TEST(Functions, LogProbsMatchATen) {
  const at::Tensor hidden = at::randn({5, 3});
  const at::Tensor weight = at::randn({4, 3});
  const at::Tensor logits = at::linear(hidden, weight) / 2;
  const at::Tensor labels = at::arange(5) % 4;
  const at::Tensor log_p = logits.log_softmax(1);
  for (const auto& [log_prob, entropy, logsumexp, is_top1] :
       {linear_log_probs(hidden, weight, labels, std::nullopt, 2.0), log_probs(logits, labels)}) {
    EXPECT_TRUE(at::allclose(log_prob, log_p.gather(1, labels.unsqueeze(1)).squeeze(1)));
    EXPECT_TRUE(at::allclose(entropy, -(log_p.exp() * log_p).sum(1)));
    EXPECT_TRUE(at::allclose(logsumexp, logits.logsumexp(1), 1e-5, 1e-6));
    EXPECT_TRUE(at::equal(is_top1, logits.argmax(1) == labels));
  }
}

TEST(Modules, DistillationMatchesATen) {
  const at::Tensor student = at::randn({5, 4});
  const at::Tensor teacher = at::randn({5, 4});
  DistillationLoss criterion(DistillationLossOptions().reduction("sum"));
  const at::Tensor expected =
      at::kl_div(student.log_softmax(1), teacher.softmax(1), at::Reduction::Sum);
  EXPECT_TRUE(at::allclose(criterion(student, teacher), expected, 1e-4));
}

TEST(Modules, ALossWithoutWeightsClones) { EXPECT_TRUE(PolyLoss()->clone()->buffers().empty()); }

}  // namespace
}  // namespace lossops::testing
