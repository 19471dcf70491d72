// The segmentation family on the host: sums of a softmax for each class of each image.
#pragma once

#include "ops/dispatch/composite.h"
#include "ops/dispatch/launch.h"
#include "ops/families/segmentation/args.h"

namespace lossops::segmentation {

// The arguments that every operator of this family starts with.
struct Arguments {
  TensorArg input;
  TensorArg target;
  TensorArg weight;
  IntArg ignore_index;

  consteval explicit Arguments(const Schema& schema)
      : input(schema.tensor("input")),
        target(schema.tensor("target")),
        weight(schema.tensor("weight")),
        ignore_index(schema.integer("ignore_index")) {}
};

// Checks the arguments, and plans the cross-entropy. Returns the shape of the sums.
Shape plan(const Call& call, Plan& plan, const Arguments& at);

// Each is [images, classes].
struct SumTensors {
  Tensor intersection;
  Tensor predicted;
  Tensor labelled;
};

// The Dice loss and its derivatives are written to those of the two tensors that are defined.
struct DiceRequest {
  DiceOptions options{};
  Tensor loss{};
  Tensor grads{};  // See Results::dice_grads.
};

void forward(const Invocation& invocation, const Arguments& at, const SumTensors& sums,
             const KernelFlags& cross_entropy, const DiceRequest& dice = {});
void backward(const Invocation& invocation, const Arguments& at, const Upstream& upstream);

// The sums and the cross-entropy, made by ATen operators.
std::pair<SumTensors, Tensor> composite(const Call& call, const Plan& plan, const Arguments& at);

}  // namespace lossops::segmentation
