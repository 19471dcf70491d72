// The linear family on the host: a linear head and a loss on its logits, a chunk of rows at a time.
#pragma once

#include "ops/families/linear/args.h"
#include "ops/families/softmax/log_probs_host.h"

namespace lossops::linear {

// The arguments that every operator of this family has.
struct Arguments {
  TensorArg input;
  TensorArg linear_weight;
  TensorArg target;
  TensorArg linear_bias;
  FloatArg logit_scale;
  FloatArg softcap;
  IntArg ignore_index;
  IntArg chunk_size;

  consteval explicit Arguments(const Schema& schema)
      : input(schema.tensor("input")),
        linear_weight(schema.tensor("linear_weight")),
        target(schema.tensor("target")),
        linear_bias(schema.tensor("linear_bias")),
        logit_scale(schema.number("logit_scale")),
        softcap(schema.number("softcap")),
        ignore_index(schema.integer("ignore_index")),
        chunk_size(schema.integer("chunk_size")) {}
};

// What one call computes from its logits.
struct Options {
  Arguments at;
  double temperature = 1;
  bool gives_log_probs = false;  // The options below are only for a loss.
  std::optional<TensorArg> class_weight{};
  double label_smoothing = 0;
  double epsilon = 0;
  double z_loss = 0;
};

// Checks the scale and the soft cap, and returns their transform.
LogitTransform transform_of(const Call& call, const Options& options);

// The tensor is undefined if the call has none.
Tensor class_weights_of(const Call& call, const Options& options);

// Returns a bool for each row, with the leading dimensions flattened.
Tensor ignored_rows(const Call& call, const Arguments& at);

void plan(const Call& call, Plan& plan, const Options& options);
void run(const Invocation& invocation, const Options& options);

// Returns all the logits, made by ATen operators, for a composite to compute its results from.
softmax::StoredLogits stored_logits(const Call& call, const Plan& plan, const Options& options);

}  // namespace lossops::linear
