// A head's three matrix products. Whatever the operands' type, each sums in float32 or float64.
#pragma once

#include <ATen/ops/addmm.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/mm.h>

#include "ops/math/basics.h"

namespace lossops::linear {

class Head {
 public:
  // A weight of another type than the input's is rounded to that, as autocast would round it.
  Head(at::Tensor weight, const at::Tensor& input)
      : weight_(std::move(weight)), type_(input.scalar_type()) {}

  const at::Tensor& rounded_weight() {
    weight_ = weight_.to(type_);
    return weight_;
  }

  // Returns the sum of the weight's rows, for a half input. A product reads them faster than
  // ATen's sum does. Tensor cores truncate as they add, so runs of classes take turns at several
  // sums.
  const at::Tensor& summed_weight() {
    constexpr int64_t kSums = 16;
    constexpr int64_t kRun = 64;
    if (!summed_weight_.defined()) {
      const int64_t classes = weight_.size(0);
      const at::Tensor turns =
          at::eye(kSums, weight_.options().dtype(type_)).view({kSums, 1, kSums, 1});
      const at::Tensor picks =
          turns.expand({kSums, ceil_div(classes, kSums * kRun), kSums, kRun}).flatten(1);
      const at::Tensor sums = weight_.new_empty({kSums, weight_.size(1)}, at::kFloat);
      write_input_grad(sums, picks.narrow(1, 0, classes));
      summed_weight_ = sums.sum(0);
    }
    return summed_weight_;
  }

  // out = x W^T
  void write_products(const at::Tensor& out, const at::Tensor& x) {
    for_each_block([&](int64_t first, int64_t count) {
      multiply(out.narrow(1, first, count), x, weight_block(first, count).t(),
               /*adds=*/false);
    });
  }

  // out = grads W
  void write_input_grad(const at::Tensor& out, const at::Tensor& grads) {
    const auto add_block = [&](int64_t first, int64_t count) {
      multiply(out, grads.narrow(1, first, count), weight_block(first, count), /*adds=*/first > 0);
    };
    for_each_block(add_block, terms_on_cpu(out));
  }

  // out = grads^T x, or with `adds` that plus what `out` holds
  void write_weight_grad(const at::Tensor& out, const at::Tensor& grads, const at::Tensor& x,
                         bool adds) const {
    // With few classes a chunk can have millions of rows, which a BLAS may sum serially. A half
    // result takes them all at once, as it must be rounded only once.
    constexpr int64_t kCudaRows = 65536;
    const int64_t rows = x.size(0);
    const int64_t most = x.is_cpu() ? terms_on_cpu(out) : kCudaRows;
    const int64_t step = out.element_size() == 2 ? rows : most;
    int64_t row = 0;
    do {
      const at::Tensor left = grads.slice(0, row, row + step).t();
      const at::Tensor right = x.slice(0, row, row + step);
      for_each_block([&](int64_t first, int64_t count) {
        multiply(out.narrow(0, first, count), left.narrow(0, first, count), right, adds || row > 0);
      });
      row += step;
    } while (row < rows);
  }

 private:
  // On the CPU, blocks of rows or classes keep widened operands small and serial sums short.
  static constexpr int64_t kCpuBlock = 4096;

  // Returns how many terms one product may sum into `out`. MKL sums a thin result serially.
  static int64_t terms_on_cpu(const at::Tensor& out) {
    return std::min(out.size(0), out.size(1)) < 64 ? kCpuBlock / 4 : kCpuBlock;
  }

  // Calls `visit(first class, count)` at least once. cuBLAS is several times slower unless the
  // number of classes is a multiple of 8, so the last few go apart.
  template <class Visit>
  void for_each_block(Visit visit, int64_t cpu_block = kCpuBlock) const {
    constexpr int64_t kMinClassesToSplit = 1024;
    const int64_t classes = weight_.size(0);
    int64_t block = classes;
    if (weight_.is_cpu()) {
      block = cpu_block;
    } else if (classes % 8 != 0 && classes > kMinClassesToSplit) {
      block = classes - classes % 8;
    }
    int64_t first = 0;
    do {
      visit(first, std::min(block, classes - first));
      first += block;
    } while (first < classes);
  }

  at::Tensor weight_block(int64_t first, int64_t count) {
    return rounded_weight().narrow(0, first, count);
  }

  // cuBLAS faults on the last few classes of a chunk that has over 2^31 logits, so it gets a copy.
  static at::Tensor within_32_bits(const at::Tensor& matrix) {
    const int64_t span = matrix.size(0) * matrix.stride(0) + matrix.size(1) * matrix.stride(1);
    const bool is_thin = std::min(matrix.size(0), matrix.size(1)) < 8;
    return is_thin && span > INT32_MAX ? matrix.contiguous() : matrix;
  }

  static void multiply(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
                       bool adds) {
    const at::Tensor result = within_32_bits(out);
    call_blas(result, within_32_bits(left), right, adds);
    if (!result.is_same(out)) {
      out.copy_(result);
    }
  }

  static void call_blas(at::Tensor out, const at::Tensor& left, const at::Tensor& right,
                        bool adds) {
    if (left.is_cpu() && (adds || left.element_size() == 2)) {
      // The CPU's BLAS gives half operands no float32 result, and may add each term straight to
      // `out`.
      const at::ScalarType real = c10::promoteTypes(left.scalar_type(), at::kFloat);
      const at::Tensor product = at::mm(left.to(real), right.to(real));
      adds ? out.add_(product) : out.copy_(product);
    } else if (out.scalar_type() == left.scalar_type()) {
      adds ? at::addmm_out(out, out, left, right) : at::mm_out(out, left, right);
    } else {
      adds ? at::addmm_out(out, out, left, right, at::kFloat)
           : at::mm_out(out, left, right, at::kFloat);
    }
  }

  at::Tensor weight_;
  at::ScalarType type_;
  at::Tensor summed_weight_;
};

}  // namespace lossops::linear
