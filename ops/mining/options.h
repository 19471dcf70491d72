// The operator's arguments, as the host code reads them.
#pragma once

#include "ops/dispatch/call.h"
#include "ops/mining/args.h"
#include "ops/mining/schema.h"

namespace lossops::mining {

// "semihard" and "all" save every pair_grad for backward, if there are no more than this.
inline constexpr int64_t kMaxSavedPairGrads = 1 << 21;

struct Options {
  Mining mining;
  Distance distance;
  Cost cost;
  bool has_references;  // Without references, the anchors are their own.
  int64_t offset;       // The anchors start at this reference, or it is -1.

  explicit Options(const Call& call)
      : mining(static_cast<Mining>(call.choice(kMining, {"hard", "semihard", "all"}))),
        distance(static_cast<Distance>(call.choice(kDistance, {"euclidean", "squared", "cosine"}))),
        cost{call.finite_number(kMargin), call.flag(kSoft)},
        has_references(call.has(kRefEmbeddings)),
        offset(has_references ? call.integer(kRefOffset) : 0) {}
};

}  // namespace lossops::mining
