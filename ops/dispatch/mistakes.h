// Warnings for calls that have a documented result, but seldom the one that was meant.
#pragma once

#include <string>

#include "ops/dispatch/call.h"

namespace lossops {

// What an operator looks for. Each is given a call that `plan` has accepted, and calls `warn`.
struct MistakeChecks {
  void (*shapes)(const Call& call) = nullptr;
  void (*values)(const Call& call) = nullptr;  // It may read the tensors, and wait for the device.
};

// Decides when one operator's checks run. Shapes are checked on every call. Values cost a read, so
// they are checked on the first call that allows one, and on every such call in anomaly mode.
class MistakeChecker {
 public:
  explicit MistakeChecker(MistakeChecks checks) : checks_(checks) {}

  void check(const Call& call, at::Device device) const;

 private:
  MistakeChecks checks_;
  mutable bool has_checked_values_ = false;  // Threads share it through std::atomic_ref.
};

// `message` says what was found, its likely cause and the remedy.
void warn(const Call& call, const std::string& message);

// The least and the greatest value of a tensor. Both are NaN if it has a NaN or no element, so that
// no comparison with them holds.
struct ValueRange {
  double min;
  double max;

  explicit ValueRange(const Tensor& tensor);

  [[nodiscard]] bool leaves_unit_interval() const;
  [[nodiscard]] std::string describe() const { return c10::str("values from ", min, " to ", max); }
};

// Checks that several operators share.
void warn_of_zeros_for_signs(const Call& call, TensorArg target, const char* remedy);
void warn_of_byte_mask(const Call& call, TensorArg mask);

}  // namespace lossops
