// The host's choice between the packed and the general kernel. See Note [Packed kernels].
#pragma once

#include <span>

#include "ops/core/work.h"

namespace lossops::cuda {

inline int power_of_two_above(int64_t count, int limit) {
  int power = 1;
  while (power < count && power < limit) {
    power *= 2;
  }
  return power;
}

// The elements in 128 bits of the first input.
inline int pack_width(const Work& work) { return work.inputs[0].bytes == 2 ? 8 : 4; }

inline bool has_packed_type(const Operand& operand) {
  return operand.type == Type::f32 || is_half(operand.type);
}

inline bool can_read_packs(const Operand& input) {
  return has_packed_type(input) && (input.step == 0 || input.step == input.bytes);
}

// Whether packs of `width` that are aligned in one of the outputs are so in all, in every row.
inline bool can_write_packs(std::span<const Operand* const> outputs, int width) {
  const Operand* lead = nullptr;
  for (const Operand* output : outputs) {
    if (output->data == nullptr) {
      continue;
    }
    lead = lead == nullptr ? output : lead;
    const auto in_step = [&](int64_t own, int64_t leading) {
      return (own / output->bytes - leading / lead->bytes) % width == 0;
    };
    if (output->step != output->bytes ||
        !in_step(reinterpret_cast<int64_t>(output->data), reinterpret_cast<int64_t>(lead->data))) {
      return false;
    }
    for (int dim = 0; dim < kMaxDims - 1; ++dim) {
      if (!in_step(output->strides[dim], lead->strides[dim])) {
        return false;
      }
    }
  }
  return true;
}

// Calls `visit` with the type of the arithmetic and the width of a pack. A double's 64 bits are
// enough to fill the memory bus.
template <class Visit>
void with_pack(const Job& job, int width, Visit visit) {
  if (job.in_double) {
    visit.template operator()<double, 1>();
  } else if (width == 8) {
    visit.template operator()<float, 8>();
  } else if (width == 4) {
    visit.template operator()<float, 4>();
  } else {
    visit.template operator()<float, 1>();
  }
}

}  // namespace lossops::cuda
