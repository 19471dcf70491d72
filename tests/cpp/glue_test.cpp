// What the glue offers to an operator, shown on one that is defined here and uses all of it.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include "ops/families/softmax/host.h"
#include "ops/losses/poly/formula.h"

namespace lossops::testing {
namespace {

using Tensors = std::vector<Tensor>;

// The logits are `scale * input`. `top` is each row's largest, and has no gradient.
constexpr Schema kSchema{
    .name = "scaled_cross_entropy",
    .arguments = "Tensor input, Tensor scale, Tensor labels",
    .returns = "(Tensor mean, Tensor losses, Tensor top, Tensor is_right)",
};
constexpr auto kInput = kSchema.tensor("input");
constexpr auto kScale = kSchema.tensor("scale");
constexpr auto kLabels = kSchema.tensor("labels");

// What the kernels were last told.
struct Seen {
  ArgumentSet wanted = 0;
  bool has_stat = false;
  std::vector<bool> used;
  at::ScalarType input_type = at::kFloat;
  bool autocast = false;
  int composites = 0;
} seen;

void plan(const Call& call, Plan& plan) {
  const Shape rows{call.tensor(kInput).sym_size(0)};
  plan.losses.shape = rows;
  plan.outputs = {plan.loss_output(), Output{plan.losses}, Output{plan.losses},
                  Output{{rows, at::kBool}}};
  plan.outputs[2].differentiable = false;
  plan.stats = {Stat{plan.losses, set_of(kScale)}};
}

void run(const Invocation& invocation) {
  const Call& call = invocation.call;
  seen.wanted = invocation.wanted;
  seen.has_stat = invocation.stats[0].defined();
  seen.input_type = call.tensor(kInput).scalar_type();
  seen.autocast = at::autocast::is_autocast_enabled(at::kCPU);
  const Tensor input = promoted(call, invocation.plan, kInput);
  const Tensor scale = promoted(call, invocation.plan, kScale);
  const Tensor logits = input * scale;
  const auto run_on_logits = [&](int output, const Tensor& losses, const Tensor& grad_losses,
                                 const Tensor& grad) {
    softmax::Rows rows{{}, /*ignore_index=*/-100, /*label_smoothing=*/0};
    rows.tensors.inputs[0] = logits;
    rows.tensors.target = call.tensor(kLabels);
    rows.tensors.losses = losses;
    rows.tensors.grad_output = grad_losses;
    rows.tensors.grads[0] = grad;
    softmax::run(rows, flags_of(invocation, output), Poly{0});
  };
  if (invocation.is_forward()) {
    run_on_logits(0, {}, {}, {});
    run_on_logits(1, invocation.outputs[1], {}, {});
    invocation.outputs[2].copy_(logits.amax(1));
    invocation.outputs[3].copy_(logits.argmax(1) == call.tensor(kLabels));
    return;
  }
  seen.used.clear();
  const Tensor sum = at::zeros_like(logits);
  const Tensor grad = invocation.workspace.tensor(logits.sizes(), logits.scalar_type());
  for (const Tensor& grad_output : invocation.grad_outputs) {
    if (grad_output.defined()) {
      const auto output = static_cast<int>(seen.used.size());
      run_on_logits(output, {}, output == 1 ? grad_output : Tensor(), grad);
      sum.add_(grad);
    }
    seen.used.push_back(grad_output.defined());
  }
  if (contains(invocation.wanted, kInput)) {
    invocation.grads[kInput].copy_(sum * scale);
  }
  if (contains(invocation.wanted, kScale)) {
    invocation.grads[kScale].copy_((sum * input).sum());
  }
}

Tensors reference(const Tensor& input, const Tensor& scale, const Tensor& labels) {
  const Tensor logits = input * scale;
  const Tensor losses = at::cross_entropy_loss(logits, labels, {}, at::Reduction::None);
  return {losses.mean(), losses, logits.amax(1), logits.argmax(1) == labels};
}

Tensors composite(const Call& call, const Plan& plan) {
  ++seen.composites;
  return reference(promoted(call, plan, kInput), promoted(call, plan, kScale),
                   call.tensor(kLabels));
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .also_fused = set_of(kScale),
    .autocast = set_of(kInput),
    .plan = plan,
    .run = run,
    .composite = composite,
};

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

class Glue : public ::testing::Test {
 protected:
  void SetUp() override { seen = {}; }

  [[nodiscard]] Tensors ours() const {
    torch::jit::Stack stack{input, scale, labels};
    c10::Dispatcher::singleton()
        .findSchemaOrThrow("lossops::scaled_cross_entropy", "")
        .callBoxed(stack);
    return {stack[0].toTensor(), stack[1].toTensor(), stack[2].toTensor(), stack[3].toTensor()};
  }

  [[nodiscard]] Tensors theirs() const { return reference(input, scale, labels); }

  [[nodiscard]] Tensors grads_of(const Tensor& loss, bool create_graph = false) const {
    return torch::autograd::grad({loss}, {input, scale}, {}, /*retain_graph=*/true, create_graph);
  }

  static void expect_close(const Tensors& actual, const Tensors& expected) {
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(actual[i].options().dtype(), expected[i].options().dtype());
      ASSERT_EQ(actual[i].sizes(), expected[i].sizes());
      EXPECT_TRUE(at::allclose(actual[i], expected[i], 1e-4, 1e-5)) << "tensor " << i;
    }
  }

  Tensor input = at::randn({6, 5}).requires_grad_();
  Tensor scale = at::full({}, 1.5, at::kDouble).requires_grad_();
  Tensor labels = at::arange(6) % 5;
};

TEST_F(Glue, OutputsDifferInShapeTypeAndDifferentiability) {
  const Tensors outputs = ours();
  expect_close(outputs, theirs());
  EXPECT_TRUE(outputs[0].requires_grad() && outputs[1].requires_grad());
  EXPECT_FALSE(outputs[2].requires_grad() || outputs[3].requires_grad());
}

TEST_F(Glue, ALearnedScaleGetsItsGradientFromTheKernels) {
  const auto loss_of = [](const Tensors& x) { return 3 * x[0] + x[1].square().sum(); };
  expect_close(grads_of(loss_of(ours())), grads_of(loss_of(theirs())));
  EXPECT_EQ(seen.composites, 0);
}

TEST_F(Glue, AnUnusedOutputReachesBackwardAsNoTensor) {
  expect_close(grads_of(ours()[1].sum()), grads_of(theirs()[1].sum()));
  EXPECT_EQ(seen.used, std::vector({false, true, false, false}));
}

TEST_F(Glue, AGradientOfOneOutputCanBeDifferentiatedAgain) {
  const auto penalty = [&](const Tensors& x) {
    return grads_of(x[1].sum(), /*create_graph=*/true)[0].square().sum();
  };
  expect_close(grads_of(penalty(ours())), grads_of(penalty(theirs())));
}

TEST_F(Glue, ForwardKnowsWhichGradientsAreWantedAndSavesOnlyForThose) {
  for (const ArgumentSet wanted : {set_of(), set_of(kInput), set_of(kScale)}) {
    input.requires_grad_(contains(wanted, kInput));
    scale.requires_grad_(contains(wanted, kScale));
    static_cast<void>(ours());
    EXPECT_EQ(seen.wanted, wanted);
    EXPECT_EQ(seen.has_stat, contains(wanted, kScale));
  }
}

TEST_F(Glue, AutocastRoundsTheNamedArgumentsAndIsOffInTheKernels) {
  at::autocast::set_autocast_enabled(at::kCPU, true);
  const Tensors outputs = ours();
  at::autocast::set_autocast_enabled(at::kCPU, false);
  at::autocast::clear_cache();
  EXPECT_EQ(seen.input_type, at::kBFloat16);
  EXPECT_FALSE(seen.autocast);
  expect_close(outputs, reference(input.to(at::kBFloat16).to(at::kFloat), scale, labels));
  EXPECT_EQ(grads_of(outputs[0])[0].scalar_type(), at::kFloat);
}

}  // namespace
}  // namespace lossops::testing
