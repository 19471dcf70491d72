#include "ops/dispatch/launch.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lossops {
namespace {

const Tensor& first_if_unreduced(const Plan& plan, c10::ArrayRef<Tensor> tensors) {
  static const Tensor none;
  return plan.reduction == Reduction::none && !tensors.empty() ? tensors.front() : none;
}

void set_divisor(Job& job, const Pass& pass) {
  const Plan& plan = pass.plan;
  if (plan.reduction != Reduction::mean) {
    return;
  }
  if (plan.normalizer >= 0) {
    job.mean = Mean::known_or_one;
    job.divisor = cell_of(pass.call.tensor(plan.normalizer));
  } else if (plan.finds_divisor()) {
    job.mean = pass.is_forward() ? plan.mean : Mean::known;
    job.divisor = pass.divisor.defined() ? cell_of(pass.divisor) : Cell();
  } else {
    job.divisor.value = static_cast<double>(c10::multiply_integers(concrete(plan.terms.shape)));
  }
}

}  // namespace

Job job_of(const Pass& pass, int output) {
  const bool reduced = pass.plan.reduction != Reduction::none;
  Job job;
  job.loss = pass.is_forward();
  job.gradients = std::ranges::any_of(pass.grads, &Tensor::defined);
  job.reduces = job.loss && reduced;
  job.in_double = pass.plan.terms.type == at::kDouble;
  set_divisor(job, pass);
  if (job.reduces) {
    job.total = cell_of(pass.outputs[output]);
    job.upstream.value = pass.expected.value_or(1);
  } else if (reduced) {
    job.upstream = cell_of(pass.upstream[output]);
    if (pass.expected) {
      job.expected = *pass.expected;
      job.tolerance =
          std::abs(job.expected) * (job.in_double ? std::numeric_limits<double>::epsilon()
                                                  : std::numeric_limits<float>::epsilon());
    }
  }
  return job;
}

void find_divisor_first(Job& job, c10::function_ref<void(const Job&)> weigh) {
  if (job.loss && job.gradients && needs_weights(job.mean)) {
    Job weighing = job;
    weighing.gradients = false;
    weighing.total = {};
    weigh(weighing);
    job.mean = Mean::known;
  }
}

const Tensor& terms_of(const Pass& pass) { return first_if_unreduced(pass.plan, pass.outputs); }

const Tensor& upstream_terms_of(const Pass& pass) {
  return first_if_unreduced(pass.plan, pass.upstream);
}

}  // namespace lossops
