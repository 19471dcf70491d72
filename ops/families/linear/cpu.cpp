// The linear family's kernels on the CPU.
#include "ops/families/linear/cpu/logit_rows.h"
#include "ops/families/linear/cpu/scaling.h"
#include "ops/families/linear/cpu/symmetric.h"

namespace lossops::linear {

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::run_rows(const Batch<Real>& batch, const Chunk& chunk) {
  cpu::for_each_row(chunk.input,
                    [&](int64_t row) { cpu::LogitRow<Real>(batch, chunk, row).run(); });
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::scale_rows(const Scaling<Real>& scaling) {
  cpu::for_each_row(scaling.in, [&](int64_t row) {
    cpu::scale_row(scaling, row, [&](int64_t first, cpu::TileShape shape, cpu::Vec<Real>* buffer) {
      return cpu::load_row(scaling.in, row, first, shape, buffer);
    });
  });
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::normalize_rows(const Scaling<Real>& scaling, const Matrix& vectors,
                                                bool is_grad) {
  cpu::for_each_row(vectors,
                    [&](int64_t row) { cpu::normalize_row(scaling, vectors, is_grad, row); });
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::sum_columns(const Batch<Real>& batch, const Chunk& chunk) {
  cpu::each_task(ceil_div<int64_t>(batch.rows, cpu::kTaskColumns<Real>), [&](int64_t task) {
    cpu::sum_task_columns(batch, chunk, task * cpu::kTaskColumns<Real>);
  });
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::finish_pairs(const Batch<Real>& batch,
                                              const PairGrads<Real>& grads) {
  for (int64_t key = 0; key < batch.classes; ++key) {
    finish_pair<double>(batch, grads, key);
  }
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::write_pair_grads(const Batch<Real>& batch, const Chunk& chunk,
                                                  const PairGrads<Real>& grads) {
  cpu::for_each_row(chunk.input,
                    [&](int64_t row) { cpu::write_pair_grads_row(batch, chunk, grads, row); });
}

template struct Kernels<kBackend, float>;
template struct Kernels<kBackend, double>;

}  // namespace lossops::linear
