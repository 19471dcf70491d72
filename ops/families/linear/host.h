// The linear family on the host: a linear head and a loss on its logits, a chunk of rows at a time.
// For info_nce_loss the queries are the input, and the keys are the weight.
#pragma once

#include "ops/families/linear/args.h"
#include "ops/families/softmax/log_probs_host.h"

namespace lossops::linear {

// What one call computes. An argument that may get a gradient is given by its position, which is
// left out if the call lacks it.
struct Options {
  TensorArg input;
  TensorArg weight;
  LogitTransform transform;
  std::optional<int64_t> chunk_size;

  // These are for a head.
  std::optional<TensorArg> bias{};
  Tensor target{};  // Without it, row i has label i.
  int64_t ignore_index = 0;
  bool gives_log_probs = false;
  Tensor class_weight{};
  double label_smoothing = 0;
  double epsilon = 0;
  double z_loss = 0;

  // These are for info_nce_loss.
  std::optional<TensorArg> scale{};
  Tensor key_ids{};
  bool normalizes = false;
  bool is_symmetric = false;
};

// Returns a position for Options.
inline std::optional<TensorArg> if_given(const Call& call, TensorArg argument) {
  return call.has(argument) ? std::optional(argument) : std::nullopt;
}

// Checks the argument, and returns it for Options.
std::optional<int64_t> chunk_size_of(const Call& call, IntArg chunk_size);

// Checks the weight against the input, which must have a dimension. `rows` is what the message
// calls the weight's rows.
void check_weight(const Call& call, const Options& options, const char* rows);

// The plan must have the shape of its losses.
void plan_stats(const Call& call, Plan& plan, const Options& options);

void run(const Invocation& invocation, const Options& options);

// Returns `values` rounded to the input's type, for a composite. Their gradient is not rounded.
Tensor rounded_as_input(const Call& call, const Options& options, const Tensor& values);

// The arguments that every operator with a head has.
struct HeadArguments {
  TensorArg input;
  TensorArg linear_weight;
  TensorArg target;
  TensorArg linear_bias;
  FloatArg logit_scale;
  FloatArg softcap;
  IntArg ignore_index;
  IntArg chunk_size;

  consteval explicit HeadArguments(const Schema& schema)
      : input(schema.tensor("input")),
        linear_weight(schema.tensor("linear_weight")),
        target(schema.tensor("target")),
        linear_bias(schema.tensor("linear_bias")),
        logit_scale(schema.number("logit_scale")),
        softcap(schema.number("softcap")),
        ignore_index(schema.integer("ignore_index")),
        chunk_size(schema.integer("chunk_size")) {}

  // Checks the numbers among them.
  [[nodiscard]] Options options_of(const Call& call, double temperature = 1) const;

  // Checks the tensors among them, and completes the plan.
  void plan(const Call& call, Plan& plan, const Options& options) const;
};

// Returns a head's logits, made by ATen operators, for a composite to compute its results from.
softmax::StoredLogits stored_logits(const Call& call, const Plan& plan, const Options& options);

}  // namespace lossops::linear
