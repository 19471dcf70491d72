// A tile of the one-byte slopes that a formula with kUnitSlopes leaves for backward.
#pragma once

#include "ops/cuda/tile.cuh"
#include "ops/families/pointwise/contract.h"

namespace lossops::cuda {

template <class Access, class Where>
class SlopeNotes {
 public:
  LOSSOPS_INLINE int get(int pack, int i) const {
    return static_cast<int8_t>(words_[pack] >> (i * 8));
  }

  // False if a slope did not fit its byte.
  LOSSOPS_INLINE bool load(const Operand& operand, const char* row, const Where& spots) {
    bool known = true;
    every_pack(spots, [&](int pack) {
      words_[pack] = read<Word>(row + offset(operand, spots, pack));
      each_in_pack(spots, [&](int i) { known &= get(pack, i) != kOtherSlope; });
    });
    return known;
  }

  template <class Note>
  static LOSSOPS_INLINE void store(const Operand& operand, char* row, const Where& spots, int pack,
                                   Note note) {
    Word word = 0;
    each_in_pack(spots, [&](int i) {
      word |= static_cast<Word>(static_cast<int>(note(i)) & 0xff) << (i * 8);
    });
    write(row + offset(operand, spots, pack), word);
  }

 private:
  using Word = std::conditional_t<Where::kWidth == 8, uint64_t,
                                  std::conditional_t<Where::kWidth == 4, uint32_t, uint8_t>>;

  static LOSSOPS_INLINE int64_t offset(const Operand& operand, const Where& spots, int pack) {
    return spots.column(pack) * (Access::kPacked ? 1 : operand.step);
  }

  Word words_[Where::kPacks];
};

}  // namespace lossops::cuda
