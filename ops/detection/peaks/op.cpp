// heatmap_peaks, and centernet_decode, which turns the same peaks into boxes.
#include "ops/detection/peaks/args.h"
#include "ops/detection/shared/host.h"
#include "ops/dispatch/no_grad_op.h"

namespace lossops::peaks {
namespace {

using detection::view_of;

enum : uint8_t { kHeatmap, kPredWh, kPredReg };

// Both schemas have `k`, `kernel` and `from_logits` in a row.
struct Options {
  int k;
  int kernel = k + 1;
  int from_logits = k + 2;
};
constexpr Options kPeakOptions{kHeatmap + 1};
constexpr Options kDecodeOptions{kPredReg + 1};
constexpr int kStride = kDecodeOptions.from_logits + 1;

// Returns [B, k].
Shape check_search(const Call& call, const Options& at) {
  const int64_t kernel = call.integer(at.kernel);
  call.check_option(at.k, call.integer(at.k) >= 0, "at least 0");
  call.check_option(at.kernel, kernel > 0 && kernel % 2 == 1, "odd and positive");
  call.check_floating(kHeatmap);
  call.check_dims(kHeatmap, 4);
  return {call.tensor(kHeatmap).sym_size(0), c10::SymInt(call.integer(at.k))};
}

PeakSearch search_of(const Call& call, const Options& at, const Tensor& scores,
                     const Tensor& labels) {
  PeakSearch search{};
  search.heatmap = view_of(call.tensor(kHeatmap));
  search.map = detection::extent_of(call.tensor(kHeatmap));
  search.k = call.integer(at.k);
  search.radius = call.integer(at.kernel) / 2;
  search.from_logits = call.flag(at.from_logits);
  search.scores = scores.mutable_data_ptr<float>();
  search.labels = labels.mutable_data_ptr<int64_t>();
  return search;
}

void launch(const Call& call, const PeakSearch& search) {
  on_backend(call, call.tensor(kHeatmap).device(), [&]<Backend kBackendTag>() {
    if (search.map.images > 0 && search.k > 0) {
      PeakKernels<kBackendTag>::run(search);
    }
  });
}

std::vector<Buffer> plan_peaks(const Call& call) {
  const Shape shape = check_search(call, kPeakOptions);
  return {{shape, at::kFloat}, {shape, at::kLong}, {shape, at::kLong}};
}

void run_peaks(const Call& call, c10::ArrayRef<Tensor> outputs) {
  PeakSearch search = search_of(call, kPeakOptions, outputs[0], outputs[1]);
  search.index = outputs[2].mutable_data_ptr<int64_t>();
  launch(call, search);
}

std::vector<Buffer> plan_decode(const Call& call) {
  const Shape shape = check_search(call, kDecodeOptions);
  static_cast<void>(call.positive_number(kStride));
  Buffer boxes{{shape[0], shape[1], c10::SymInt(4)}, at::kFloat};
  for (const int map : {kPredWh, kPredReg}) {
    call.check_floating(map);
    detection::check_pair_map(call, map, kHeatmap);
    boxes.type = call.tensor(map).scalar_type() == at::kDouble ? at::kDouble : boxes.type;
  }
  return {boxes, {shape, at::kFloat}, {shape, at::kLong}};
}

void run_decode(const Call& call, c10::ArrayRef<Tensor> outputs) {
  PeakSearch search = search_of(call, kDecodeOptions, outputs[1], outputs[2]);
  search.pred_wh = view_of(call.tensor(kPredWh));
  search.pred_reg = view_of(call.tensor(kPredReg));
  search.boxes = view_of(outputs[0]);
  search.stride = call.number(kStride);
  launch(call, search);
}

constexpr NoGradOp kPeaks{
    .name = "heatmap_peaks",
    .arguments = "Tensor heatmap, int k=100, int kernel=3, bool from_logits=False",
    .returns = "(Tensor scores, Tensor labels, Tensor index)",
    .plan = plan_peaks,
    .run = run_peaks,
};

constexpr NoGradOp kDecode{
    .name = "centernet_decode",
    .arguments =
        "Tensor heatmap, Tensor pred_wh, Tensor pred_reg, int k=100, int kernel=3, "
        "bool from_logits=False, float stride=1.0",
    .returns = "(Tensor boxes, Tensor scores, Tensor labels)",
    .plan = plan_decode,
    .run = run_decode,
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) {
  define_no_grad_op(library, kPeaks);
  define_no_grad_op(library, kDecode);
}

}  // namespace lossops::peaks
