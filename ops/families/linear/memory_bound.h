// How many rows of G may exist at a time, if the call gives no chunk size.
//
// Note [The memory bound]
// Beside the gradients, a step may take 4,096 rows of G in half precision, the weight's sums in
// float32, 12 bytes for each element of x, and 128 MB. G also gets what the other uses leave of the
// last two, as each further chunk costs launches, and a read and a write of the weight's sums.
#pragma once

#include "ops/families/linear/host.h"
#include "ops/families/linear/stats.h"

namespace lossops::linear {

// `spare_bytes` is what the other uses leave for each element of x.
inline c10::SymInt rows_within_bound(const Call& call, const Options& options,
                                     int64_t spare_bytes) {
  constexpr int64_t kBaseRows = 4096;
  constexpr int64_t kSpareBytes = 96'000'000;  // The rest is left to cuBLAS and the rows' results.
  const Tensor& weight = call.tensor(options.weight);
  const c10::SymInt row_bytes = max_pitch(weight.sym_size(0)) * 2;
  // Unit vectors take 2 bytes for each element of x, and the room of a row of G for each column.
  const c10::SymInt spare =
      call.tensor(options.input).sym_numel() * (spare_bytes - (options.normalizes ? 2 : 0));
  c10::SymInt rows = (spare + kSpareBytes) / row_bytes + kBaseRows -
                     (options.normalizes ? weight.sym_size(1) : c10::SymInt(0));
  if (options.target.defined()) {
    return rows;
  }
  // With a class for each row, the bound would give G gigabytes that buy no speed.
  constexpr int64_t kAmpleBytes = int64_t{1} << 30;
  constexpr int64_t kAmpleRows = 2048;
  constexpr int64_t kLeastRows = 512;
  return rows.max(kLeastRows).min((kAmpleBytes / row_bytes).max(kAmpleRows));
}

// Forward needs 4 of the 12 bytes for the input's sums, and about 1 for a chunk's scaled x.
inline int64_t most_rows_in_chunk(const Call& call, const Options& options) {
  return rows_within_bound(call, options, 7).expect_int();
}

// Returns the most rows whose G forward may save. Backward needs 4 of the 12 bytes for the input's
// sums, and up to 4 for x in float32. One product then writes the weight's gradient, so its sums'
// room holds a row of G for each column. Smoothing and unit vectors still need the sums.
inline c10::SymInt most_rows_kept(const Call& call, const Options& options) {
  const bool needs_sums = options.label_smoothing > 0 || options.normalizes;
  return rows_within_bound(call, options, 4) +
         (needs_sums ? c10::SymInt(0) : call.tensor(options.weight).sym_size(1));
}

}  // namespace lossops::linear
