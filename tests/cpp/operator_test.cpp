// What holds for every row of the operator table, on every device.
#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>
#include <string>
#include <string_view>
#include <tuple>

#include "devices.h"
#include "operator_table.h"

namespace lossops::testing {
namespace {

using Transform = std::function<at::Tensor(const at::Tensor&)>;

// Keeps the largest float16 gradient of every case normal, where a rounding error is relative.
constexpr double kUpstream = 4;

Loss hinted(const HintedLoss& loss, Hint hint = {}) {
  return [=](const Tensors& inputs) { return loss(inputs, hint); };
}

// The `expected_grad` that reaches one of our operators when `loss` is called; None if it has none.
c10::IValue hint_of(const Loss& loss, const Tensors& inputs) {
  static c10::IValue seen;  // a callback cannot capture
  seen = {};
  const auto observe = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (std::string_view(call.name()).starts_with("lossops::")) {
      const c10::FunctionSchema schema =
          c10::Dispatcher::singleton().findSchemaOrThrow(call.name(), "").schema();
      if (const auto position = schema.argumentIndexWithName("expected_grad")) {
        seen = call.inputs()[*position];
      }
    }
    return nullptr;
  };
  const auto handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(observe).needsInputs(true));
  loss(inputs);
  at::removeCallback(handle);
  return seen;
}

Tensors map_floating(Tensors tensors, const Transform& transform) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.is_floating_point()) {
      tensor = transform(tensor);
    }
  }
  return tensors;
}

// The same values in rows that start at an odd offset, between NaNs that must not be read.
at::Tensor misalign(const at::Tensor& tensor) {
  return at::constant_pad_nd(tensor, {1, 2}, NAN).narrow(-1, 1, tensor.size(-1));
}

at::Tensor store_transposed(const at::Tensor& tensor) { return tensor.mT().contiguous().mT(); }

// Within `tolerance` of the largest expected value.
void expect_close(const at::Tensor& actual, const at::Tensor& expected, double tolerance) {
  ASSERT_EQ(actual.sizes(), expected.sizes());
  const auto error = (actual.to(expected) - expected).abs().max().item<double>();
  EXPECT_LE(error, tolerance * expected.abs().max().item<double>());
}

double gradient_tolerance(at::ScalarType type) {
  switch (type) {
    case at::kHalf:
      return 0x1p-10;
    case at::kBFloat16:
      return 0x1p-7;
    default:
      return 1e-5;
  }
}

// Lets TorchScript source name an operator as `namespace.name`.
struct OperatorResolver : torch::jit::Resolver {
  std::shared_ptr<torch::jit::SugaredValue> resolveValue(
      const std::string& name, torch::jit::GraphFunction& /*function*/,
      const torch::jit::SourceRange& /*location*/) override {
    return std::make_shared<torch::jit::BuiltinModule>(name);
  }
};

class OperatorTest : public ::testing::TestWithParam<std::tuple<size_t, at::DeviceType>> {
 protected:
  void SetUp() override { set_up_for(device()); }

  static const Operator& op() { return operator_table()[std::get<0>(GetParam())]; }
  static at::DeviceType device() { return std::get<1>(GetParam()); }

  static Tensors make_inputs(int64_t rows = 9, int64_t width = 19) {
    Tensors inputs = op().make_inputs(rows, width);
    for (at::Tensor& input : inputs) {
      input = input.to(device());
    }
    return inputs;
  }

  // The loss, followed by the gradients of kUpstream times its sum.
  static Tensors differentiate(const Loss& loss, Tensors inputs) {
    Tensors predictions;
    for (const size_t position : op().predictions) {
      inputs[position] = inputs[position].detach().requires_grad_();
      predictions.push_back(inputs[position]);
    }
    const at::Tensor value = loss(inputs);
    Tensors results = torch::autograd::grad({kUpstream * value.sum()}, predictions);
    results.insert(results.begin(), value.detach());
    return results;
  }

  static void expect_matches_reference(const Tensors& inputs) {
    const at::ScalarType type = inputs[0].scalar_type();
    const Tensors expected =
        differentiate(op().reference,
                      map_floating(inputs, [](const at::Tensor& x) { return x.to(at::kDouble); }));
    for (const Hint hint : {Hint(), Hint(kUpstream), Hint(1.0)}) {
      SCOPED_TRACE("expected_grad " + ::testing::PrintToString(hint));
      const Tensors actual = differentiate(hinted(op().function, hint), inputs);
      EXPECT_EQ(actual[0].scalar_type(), type == at::kDouble ? at::kDouble : at::kFloat);
      expect_close(actual[0], expected[0], 1e-5);
      for (size_t index = 1; index < actual.size(); ++index) {
        EXPECT_EQ(actual[index].scalar_type(), type);
        expect_close(actual[index], expected[index], gradient_tolerance(type));
      }
    }
  }

  static void expect_same_bits(const Loss& first, const Loss& second) {
    const Tensors inputs = make_inputs();
    const Tensors actual = differentiate(first, inputs);
    const Tensors expected = differentiate(second, inputs);
    for (size_t index = 0; index < actual.size(); ++index) {
      EXPECT_TRUE(at::equal(actual[index], expected[index])) << "result " << index;
    }
  }
};

TEST_P(OperatorTest, MatchesReferenceInEveryTypeAndWidth) {
  for (const auto type : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16}) {
    for (const int64_t width : {2, 7, 16, 33, 257, 4099}) {
      SCOPED_TRACE(::testing::Message() << type << ", width " << width);
      expect_matches_reference(
          map_floating(make_inputs(9, width), [=](const at::Tensor& x) { return x.to(type); }));
    }
  }
}

TEST_P(OperatorTest, MatchesReferenceOnManyRows) {
  expect_matches_reference(make_inputs(5003, 21));
}

TEST_P(OperatorTest, ReadsMisalignedRows) {
  expect_matches_reference(map_floating(make_inputs(), misalign));
}

TEST_P(OperatorTest, ReadsTransposedInputs) {
  expect_matches_reference(map_floating(make_inputs(), store_transposed));
}

TEST_P(OperatorTest, SumsAnEmptyBatchToZero) {
  for (const at::Tensor& result : differentiate(hinted(op().function), make_inputs(0))) {
    EXPECT_EQ(result.abs().sum().item<double>(), 0);
  }
}

TEST_P(OperatorTest, ModulePassesItsOptionsOn) {
  expect_same_bits(hinted(op().module), hinted(op().function));
}

TEST_P(OperatorTest, FunctionAndModulePassTheHintOn) {
  for (const HintedLoss& loss : {op().function, op().module}) {
    const c10::IValue hint = hint_of(hinted(loss, 0.25), make_inputs());
    EXPECT_EQ(hint.isDouble() && hint.toDouble() == 0.25, op().takes_hint);
  }
}

TEST_P(OperatorTest, ModuleHasTheFunctionsDefaults) {
  expect_same_bits(op().default_module, op().default_function);
}

TEST_P(OperatorTest, SavedScriptAgreesWithTheFunctionsDefaults) {
  std::string arguments = "x[0]";
  for (size_t index = 1; index < make_inputs().size(); ++index) {
    arguments += ", x[" + std::to_string(index) + "]";
  }
  torch::jit::Module script("Loss");
  script.define("def forward(self, x: List[Tensor]):\n  return lossops." + op().name + "(" +
                    arguments + ")\n",
                std::make_shared<OperatorResolver>());
  std::stringstream file;
  script.save(file);
  torch::jit::Module loaded = torch::jit::load(file);
  const auto run_loaded = [&](const Tensors& x) {
    const c10::IValue result = loaded.forward({x});
    return result.isTensor()
               ? result.toTensor()
               : weighted_sum(result.to<std::tuple<at::Tensor, at::Tensor, at::Tensor>>());
  };
  expect_same_bits(run_loaded, op().default_function);
}

TEST_P(OperatorTest, RefusesIntegerPredictions) {
  Tensors inputs = make_inputs();
  inputs[0] = inputs[0].to(at::kLong);
  EXPECT_THROW(op().default_function(inputs), c10::TypeError);
}

TEST_P(OperatorTest, RefusesShapesThatDoNotFit) {
  Tensors inputs = make_inputs(9, 19);
  inputs[0] = make_inputs(4, 5)[0];
  EXPECT_THROW(op().default_function(inputs), c10::Error);
}

std::string test_name(const ::testing::TestParamInfo<OperatorTest::ParamType>& info) {
  const auto [row, device] = info.param;
  return operator_table()[row].name + "_" + c10::DeviceTypeName(device, /*lower_case=*/true);
}

INSTANTIATE_TEST_SUITE_P(Table, OperatorTest,
                         ::testing::Combine(::testing::Range<size_t>(0, operator_table().size()),
                                            ::testing::Values(at::kCPU, at::kCUDA)),
                         test_name);

}  // namespace
}  // namespace lossops::testing
