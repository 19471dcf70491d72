// Runs a training step that `lossops.aoti.compile_step` has compiled, with no Python or
// TorchScript.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_like.h>
#include <c10/util/hash.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/pickle.h>
#include <torch/version.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lossops {

class CompiledStep {
 public:
  // Throws c10::Error if the package is damaged, or is for other versions or another kind of
  // device.
  CompiledStep(const std::string& path, at::Device device) {
    check_intact(path);
    caffe2::serialize::PyTorchStreamReader archive(path);
    check_versions(path, archive);
    const std::string compiled_for =
        Loader::load_metadata_from_package(path, "model").at("AOTI_DEVICE_KEY");
    TORCH_CHECK(at::Device(compiled_for).type() == device.type(), "lossops: ", path,
                " was compiled for ", compiled_for, ", but the device is ", device);
    read_state(archive, device);
    loader_ = std::make_unique<Loader>(path, "model", /*run_single_threaded=*/false,
                                       /*num_runners=*/1, state_.front().device().index());
  }

  // Returns the parameters that are trained, for an optimiser.
  [[nodiscard]] std::vector<at::Tensor> parameters() const {
    return {state_.begin(), state_.begin() + trained_};
  }

  // Returns the loss, replaces each parameter's gradient, and updates the buffers.
  at::Tensor operator()(const std::vector<at::Tensor>& batch) {
    check_batch(batch);
    const at::NoGradGuard no_grad;
    std::vector<at::Tensor> inputs = state_;
    for (const at::Tensor& tensor : batch) {
      inputs.push_back(tensor.contiguous());
    }
    // After the loss comes a gradient for each trained parameter, and then each buffer's new value.
    const std::vector<at::Tensor> outputs = loader_->run(inputs);
    for (int64_t i = 0; i + 1 < std::ssize(outputs); ++i) {
      if (i < trained_) {
        // An output may be a broadcast or share memory, and gradient clipping writes in place.
        state_[i].mutable_grad() = at::empty_like(state_[i]).copy_(outputs[i + 1]);
      } else {
        state_[i].copy_(outputs[i + 1]);
      }
    }
    return outputs.front();
  }

  // Writes the weights for `model.load_state_dict(dict(torch.load(path)))`.
  void save(const std::string& path) const {
    // These are pairs because torch.load refuses, by default, the dictionaries that C++ pickles.
    std::vector<c10::IValue> pairs;
    pairs.reserve(keys_.size());
    for (const auto& [key, index] : keys_) {
      pairs.emplace_back(c10::ivalue::Tuple::create(key, state_[index].detach().cpu()));
    }
    const std::vector<char> bytes = torch::jit::pickle_save(c10::ivalue::Tuple::create(pairs));
    std::ofstream file(path, std::ios::binary);
    file.write(bytes.data(), std::ssize(bytes)).flush();
    TORCH_CHECK(file.good(), "lossops: cannot write ", path);
  }

 private:
  using Loader = torch::inductor::AOTIModelPackageLoader;
  using Archive = caffe2::serialize::PyTorchStreamReader;

  // The file ends with the SHA-1 of all that comes before, in hexadecimal.
  static void check_intact(const std::string& path) {
    constexpr size_t kChecksumLength = 40;
    std::ifstream file(path, std::ios::binary);
    TORCH_CHECK(file.good(), "lossops: cannot open ", path);
    std::string body(std::istreambuf_iterator<char>(file), {});
    const std::string checksum = body.substr(body.size() - std::min(body.size(), kChecksumLength));
    body.resize(body.size() - checksum.size());
    TORCH_CHECK(c10::sha1(body).str() == checksum, "lossops: ", path,
                " is damaged, or was not written by lossops.aoti.compile_step");
  }

  static std::vector<char> read_record(Archive& archive, const std::string& name) {
    std::vector<char> bytes(archive.getRecordSize(name));
    archive.getRecord(name, bytes.data(), bytes.size());
    return bytes;
  }

  // The graph calls private operators of lossops, which any version may change.
  static void check_versions(const std::string& path, Archive& archive) {
    const std::vector<char> record = read_record(archive, "lossops/versions");
    const std::string compiled_for(record.begin(), record.end());
    const auto version = c10::Dispatcher::singleton().findSchemaOrThrow("lossops::_version", "");
    const std::string running = c10::str("torch ", TORCH_VERSION_MAJOR, ".", TORCH_VERSION_MINOR,
                                         " and lossops ", version.typed<std::string()>().call());
    TORCH_CHECK(compiled_for == running, "lossops: ", path, " was compiled for ", compiled_for,
                ", but this process has ", running, ". Compile the step again");
  }

  void read_state(Archive& archive, at::Device device) {
    const auto contents =
        torch::jit::pickle_load(read_record(archive, "lossops/step")).toGenericDict();
    trained_ = contents.at("trained").toInt();
    for (const c10::IValue state = contents.at("state");
         const c10::IValue& tensor : state.toTupleRef().elements()) {
      state_.push_back(tensor.toTensor().to(device).requires_grad_(std::ssize(state_) < trained_));
    }
    for (const auto& entry : contents.at("keys").toGenericDict()) {
      keys_.emplace_back(entry.key().toStringRef(), entry.value().toInt());
    }
    for (const c10::IValue batch = contents.at("empty_batch");
         const c10::IValue& tensor : batch.toTupleRef().elements()) {
      empty_batch_.push_back(tensor.toTensor());
    }
    least_rows_ = contents.at("least_rows").toInt();
    most_rows_ = contents.at("most_rows").toOptional<int64_t>();
  }

  // The compiled code checks none of this, and would read out of bounds.
  void check_batch(const std::vector<at::Tensor>& batch) const {
    TORCH_CHECK(batch.size() == empty_batch_.size(), "lossops: expected a batch of ",
                empty_batch_.size(), " tensors, but got ", batch.size());
    const int64_t rows = batch.front().dim() > 0 ? batch.front().size(0) : 0;
    TORCH_CHECK(least_rows_ <= rows && rows <= most_rows_.value_or(rows),
                "lossops: expected a batch of at least ", least_rows_,
                most_rows_ ? c10::str(" and at most ", *most_rows_) : "", " rows, but got ", rows);
    const at::Device device = state_.front().device();
    for (size_t i = 0; i < batch.size(); ++i) {
      std::vector<int64_t> sizes = empty_batch_[i].sizes().vec();
      sizes.front() = rows;
      const at::ScalarType type = empty_batch_[i].scalar_type();
      TORCH_CHECK(batch[i].sizes() == sizes && batch[i].scalar_type() == type &&
                      batch[i].device() == device,
                  "lossops: expected tensor ", i, " of the batch to be ", type, " ",
                  at::IntArrayRef(sizes), " on ", device, ", but got ", batch[i].scalar_type(), " ",
                  batch[i].sizes(), " on ", batch[i].device());
    }
  }

  std::unique_ptr<Loader> loader_;
  // The trained parameters come first, then the buffers, then the frozen parameters.
  std::vector<at::Tensor> state_;
  int64_t trained_ = 0;
  // Each key of the model's state_dict has its place in `state_`.
  std::vector<std::pair<std::string, int64_t>> keys_;
  std::vector<at::Tensor> empty_batch_;
  int64_t least_rows_ = 0;
  std::optional<int64_t> most_rows_;
};

}  // namespace lossops
