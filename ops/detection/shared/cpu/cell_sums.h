// Sums in float64 what slots add to cells. Only the cells that slots share get memory for a sum, as
// one for every cell would not stay in the cache.
#pragma once

#include <memory>

#include "ops/cpu/vec.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// Call `count` for every slot, and then `allocate`. For each channel, call `clear`, and then `find`
// and `add` for every slot.
class CellSums {
 public:
  explicit CellSums(int64_t cells)
      : word_count_(ceil_div<int64_t>(cells, kWordBits)),
        words_(std::make_unique<Word[]>(word_count_)) {}

  void count(uint64_t cell) {
    Word& word = words_[cell / kWordBits];
    word.shared |= word.used & bit_of(cell);
    word.used |= bit_of(cell);
  }

  void allocate() {
    for (int64_t i = 0; i < word_count_; ++i) {
      words_[i].first_sum = sum_count_;
      sum_count_ += __builtin_popcountll(words_[i].shared);
    }
    sums_ = std::make_unique_for_overwrite<double[]>(sum_count_);
  }

  void clear() { __builtin_memset(sums_.get(), 0, sum_count_ * sizeof(double)); }

  // Returns where the cell's sum is, and prefetches it. A cell that is not shared gets the spare
  // sum, as a branch on that would be unpredictable.
  [[nodiscard]] LOSSOPS_INLINE double* find(uint64_t cell) const {
    const Word& word = words_[cell / kWordBits];
    const int64_t is_shared = (word.shared & bit_of(cell)) != 0 ? 1 : 0;
    const int earlier = __builtin_popcountll(word.shared & (bit_of(cell) - 1));
    double* sum = &sums_[is_shared * (word.first_sum + earlier)];
    __builtin_prefetch(sum);
    return sum;
  }

  // Returns the cell's sum so far.
  double add(double* sum, double term) {
    const double total = *sum += term;
    sums_[0] = 0;
    return total;
  }

 private:
  static constexpr int kWordBits = 64;

  // A word describes neighbouring cells, each by one bit.
  struct Word {
    uint64_t used;
    uint64_t shared;
    int64_t first_sum;  // The sums of the word's shared cells start here.
  };

  static uint64_t bit_of(uint64_t cell) { return uint64_t{1} << (cell % kWordBits); }

  int64_t word_count_;
  std::unique_ptr<Word[]> words_;
  int64_t sum_count_ = 1;
  std::unique_ptr<double[]> sums_;  // The first is spare, and `add` leaves it 0.
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
