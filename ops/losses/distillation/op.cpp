#include "ops/families/softmax/host.h"
#include "ops/losses/distillation/formula.h"

namespace lossops::distillation {
namespace {

/// The divergence of a student's softmax from a teacher's, with neither of them stored.
///
/// With `p = softmax(input / temperature)`, `q` the teacher's, and `m = beta * q + (1 - beta) * p`:
///
///     beta = 0:  KL(q || p)
///     beta = 1:  KL(p || q)
///     between:   beta * KL(q || m) + (1 - beta) * KL(p || m)
///
/// There is no factor of `temperature^2`. The mean divides by the rows that count, or by 1.
///
/// Args:
///     input: The student's logits, `[..., V]`.
///     teacher: The teacher's logits, of the same shape. They get no gradient.
///     temperature: Both sets of logits are divided by this. It is above 0.
///     beta: Chooses the divergence, in [0, 1].
///     mask: `[...]`, of any real type, or bool. A row where it is 0 does not count.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of shape `[...]`.
///
/// Example:
///     >>> student = torch.randn(2, 3, 37, requires_grad=True)
///     >>> teacher = torch.randn(2, 3, 37)
///     >>> loss = lossops.distillation_loss(student, teacher, temperature=2.0, beta=0.5)
///     >>> loss.backward()
///
/// Module: DistillationLoss
constexpr Schema kSchema{
    .name = "distillation_loss",
    .arguments =
        "Tensor input, Tensor teacher, float temperature=1.0, float beta=0.0, Tensor? mask=None, "
        "Tensor? normalizer=None, str reduction='mean', float? expected_grad=None",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr auto kTeacher = kSchema.tensor("teacher");
constexpr auto kMask = kSchema.tensor("mask");
constexpr auto kTemperature = kSchema.number("temperature");
constexpr auto kBeta = kSchema.number("beta");

Distillation shared_options(const Call& call) { return {{}, 1 / call.factor(kTemperature)}; }

// Returns nothing if `beta` chooses a KL divergence.
std::optional<JsDivergence> mixture_of(const Call& call) {
  const JsDivergence mixture{shared_options(call), 1 - call.share(kBeta), call.share(kBeta)};
  const bool mixes = mixture.student_share.f64 > 0 && mixture.teacher_share.f64 > 0;
  return mixes ? std::optional(mixture) : std::nullopt;
}

void plan(const Call& call, Plan& plan) {
  mixture_of(call);
  call.check_floating(kTeacher);
  call.check_mask(kMask);
  plan.losses.shape = softmax::rows_of_logits(call, kInput);
  call.check_shape(kTeacher, call.tensor(kInput).sym_sizes());
  call.check_shape(kMask, plan.losses.shape);
  plan.mean = Mean::weights_or_one;
  plan_row_stats(plan, call.tensor(kInput).sym_size(-1), Distillation::kStats);
}

void run(const Invocation& invocation) {
  const Call& call = invocation.call;
  const Tensor& input = call.tensor(kInput);
  const std::optional<JsDivergence> mixture = mixture_of(call);
  LoopTensors tensors = row_tensors_of(invocation, {kInput, kTeacher});
  tensors.target = call.has(kMask) ? call.tensor(kMask).to(at::kBool) : Tensor();
  const auto launch = [&](const KernelFlags& flags, const auto& program) {
    KernelArgs args = args_of(tensors, input.sizes(), input.dim() - 1);
    args.target.fill = 1;
    run_rows(input.device(), flags, args, program);
  };
  KernelFlags flags = flags_of(invocation);
  c10::DimVector shape(concrete(invocation.plan.losses.shape));
  find_divisor_first(flags, [&](const KernelFlags& /*weighing*/) {
    call.has(kMask) ? invocation.divisor.copy_(tensors.target.count_nonzero().clamp_min(1))
                    : invocation.divisor.fill_(std::max<int64_t>(c10::multiply_integers(shape), 1));
  });

  const KlDivergence divergence{shared_options(call), /*reverse=*/call.number(kBeta) == 1};
  if (!mixture) {
    return launch(flags, divergence);
  }
  if (!tensors.stats.defined() || tensors.stats.numel() == 0) {
    shape.push_back(Distillation::kStats);
    tensors.stats = invocation.workspace.tensor(shape, invocation.plan.losses.type);
    flags.loss = true;  // Backward then reduces the rows too.
  }
  if (flags.loss) {
    KernelFlags only_stats = flags;
    only_stats.gradients = only_stats.reduces = false;
    launch(only_stats, divergence);
  }
  launch(flags, *mixture);
}

// Returns each class's part of KL(a || b), from their logarithms.
Tensor kl_terms(const Tensor& log_a, const Tensor& log_b) {
  const Tensor a = log_a.exp();
  return a.mul(log_a.sub(log_b).masked_fill(a.eq(0), 0));
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  const Tensor ignored = call.has(kMask)
                             ? call.tensor(kMask).to(at::kBool).logical_not()
                             : call.tensor(kInput).new_zeros_symint(plan.losses.shape, at::kBool);
  const auto log_softmax = [&](TensorArg argument) {
    const Tensor logits = promoted(call, plan, argument).masked_fill(ignored.unsqueeze(-1), 0);
    return softmax::log_softmax(logits.div(call.number(kTemperature)), logits.dim() - 1);
  };
  const Tensor log_p = log_softmax(kInput);
  const Tensor log_q = log_softmax(kTeacher);
  Tensor terms;
  if (const std::optional<JsDivergence> mixture = mixture_of(call)) {
    // Below this a probability is 0 in any type, and an infinity would give autograd NaN.
    constexpr double kLeastLog = -1e4;
    const auto parts =
        mixture->terms(Expr(log_p.clamp_min(kLeastLog)), Expr(log_q.clamp_min(kLeastLog)));
    terms = mixture->value(parts.divergence(0), parts.divergence(1)).tensor();
  } else {
    terms = call.number(kBeta) == 1 ? kl_terms(log_p, log_q) : kl_terms(log_q, log_p);
  }
  return {reduce(call, plan, terms.sum(-1), ignored.logical_not().to(plan.losses.type))};
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .plan = plan,
    .run = run,
    .composite = composite,
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::distillation
