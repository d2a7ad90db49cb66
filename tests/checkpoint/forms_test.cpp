// Weights that are not what their name says: variants, masks, the older bitmask form, adapters and nested Conv1D.
#include <limits>

#include "support/files.hpp"
#include "support/fixture.hpp"

namespace halftile::test {
namespace {

using Phrases = std::vector<std::string>;

constexpr const char* kLayer = "model.layers.0.mlp.up_proj.";

RawTensor byte(char value) { return {"U8", {1}, {value}}; }

RawTensor sizes(const std::vector<std::int64_t>& shape) {
  return {"I64", {std::ssize(shape)}, {reinterpret_cast<const char*>(shape.data()), shape.size() * 8}};
}

class Forms : public testing::Test {
 protected:
  void write(const RawTensors& tensors, const std::string& file = "model.safetensors") const {
    scratch.write("m/" + file, to_safetensors(tensors));
  }

  void configure(const std::string& members) const { scratch.write("m/config.json", '{' + members + '}'); }

  [[nodiscard]] RawTensors read(const ReadOptions& options = {}) const {
    const CheckpointReader reader(scratch / "m", options);
    RawTensors tensors;
    for (const TensorInfo& info : reader.tensors()) {
      const Tensor tensor = reader.read(info.name);
      EXPECT_EQ(tensor.info, info);
      tensors[info.name] = {
          info.dtype, info.shape, {reinterpret_cast<const char*>(tensor.data.data()), tensor.data.size()}};
    }
    return tensors;
  }

  [[nodiscard]] testing::AssertionResult refused(const Phrases& phrases, const ReadOptions& options = {}) const {
    return refuses([&] { (void)read(options); }, Error::Kind::value, phrases);
  }

  Scratch scratch;
};

TEST_F(Forms, AVariantIsChosenByTransformersNames) {
  write({{"t", byte('a')}});
  write({{"t", byte('b')}}, "model.fp16.safetensors");
  write({{"t", byte('c')}}, "model.ema-00001-of-00001.safetensors");
  scratch.write("m/model.safetensors.index.ema.json",
                R"({"weight_map": {"t": "model.ema-00001-of-00001.safetensors"}})");
  EXPECT_EQ(read().at("t"), byte('a'));
  EXPECT_EQ(read({"fp16"}).at("t"), byte('b'));
  EXPECT_EQ(read({"ema"}).at("t"), byte('c'));
  EXPECT_TRUE(refused({"no variant \"bf16\"", "model.bf16.safetensors"}, {"bf16"}));
  scratch.write("m/pytorch_model.bf16.bin", "PK\3\4" + std::string(40, 'x'));
  EXPECT_TRUE(refused({"pytorch_model.bf16.bin", "save it as safetensors"}, {"bf16"}));
  EXPECT_TRUE(refuses([&] { CheckpointReader(scratch / "m/model.safetensors", {"fp16"}); }, Error::Kind::value,
                      {"fp16", "name its folder"}));
}

TEST_F(Forms, AConfigMayNameTheWeights) {
  write({{"t", byte('a')}});
  write({{"t", byte('b')}}, "tuned.safetensors");
  write({{"t", byte('c')}}, "model.fp16.safetensors");
  configure(R"("transformers_weights": "tuned.safetensors")");
  EXPECT_EQ(read().at("t"), byte('b'));
  EXPECT_TRUE(refused({"tuned.safetensors", "fp16"}, {"fp16"}));
  configure(R"("transformers_weights": "absent.safetensors")");
  EXPECT_TRUE(refused({"transformers_weights", "absent.safetensors", "missing"}));
  configure(R"("transformers_weights": "../m/tuned.safetensors")");
  EXPECT_TRUE(refused({"outside the model's folder"}));
}

TEST_F(Forms, DenseAndPackedWeightsInOneFolderAreAmbiguous) {
  write({{"t", byte('a')}}, "model.halftile");
  write({{"t", byte('b')}}, "speaker.safetensors");
  EXPECT_EQ(read().at("t"), byte('a'));
  write({{"t", byte('c')}});
  EXPECT_TRUE(refused({"two models", "model.safetensors and model.halftile"}));
  configure(R"("transformers_weights": "model.halftile")");
  EXPECT_TRUE(refused({"two models"}));
}

TEST_F(Forms, PackedShardsNeedTheirIndex) {
  write({{"t", byte('a')}}, "model-00001-of-00002.halftile");
  write({{"t", byte('b')}}, "speaker.safetensors");
  EXPECT_TRUE(refused({"model.halftile.json is missing"}));
}

TEST_F(Forms, AnAdapterIsNeverTakenForTheModel) {
  write({{"lora", byte('a')}}, "adapter_model.safetensors");
  scratch.write("m/adapter_config.json", "{}");
  scratch.write("m/training_args.bin", "PK\3\4" + std::string(40, 'x'));
  EXPECT_TRUE(refused({"PEFT adapter", "adapter_config.json", "merge_and_unload"}));
  scratch.write("m/pytorch_model.bin", "PK\3\4" + std::string(40, 'x'));
  EXPECT_TRUE(refused({"pytorch_model.bin", "save it as safetensors"}));
  write({{"t", byte('b')}}, "weights.safetensors");
  EXPECT_EQ(read(), (RawTensors{{"t", byte('b')}}));
}

const ReadOptions kMasked{.apply_masks = true};

TEST_F(Forms, EachToolsMaskIsAppliedOnRequest) {
  const RawTensor whole = floats(DType::bf16, {2, 2}, {1, 2, std::numeric_limits<double>::infinity(), 4});
  const RawTensor mask{"BOOL", {2, 2}, {1, 0, 0, 1}};
  for (const std::string p : {"", "a.0."}) {
    const std::vector<RawTensors> forms{
        {{p + "weight_orig", whole}, {p + "weight_mask", floats(DType::f32, {2, 2}, {1, 0, 0, 1})}},
        {{p + "weight", whole}, {p + "_weight_mask", mask}},
        {{p + "parametrizations.weight.original", whole}, {p + "parametrizations.weight.0.mask", mask}},
        {{p + "weight", whole}, {p + "__weight_mma_mask", mask}, {p + "__weight_mma_pruned_p", whole}},
        {{p + "weight_orig", whole},
         {p + "weight_mask", {"U8", {2, 2}, {1, 0, 1, 1}}},
         {p + "_weight_mask", {"BOOL", {2, 2}, {1, 1, 0, 1}}}}};
    for (const RawTensors& form : forms) {
      write(form);
      EXPECT_EQ(read(), form);
      EXPECT_EQ(read(kMasked), (RawTensors{{p + "weight", floats(DType::bf16, {2, 2}, {1, 0, 0, 4})}}));
    }
  }
}

TEST_F(Forms, AMaskMayScaleAnyParameterFromAnotherShard) {
  write_shards(
      scratch, "m",
      {{{"p.bias_orig", floats(DType::f16, {3}, {2, 4, 6})}}, {{"p.bias_mask", floats(DType::f16, {3}, {0.5, 0, 1})}}});
  EXPECT_EQ(read(kMasked), (RawTensors{{"p.bias", floats(DType::f16, {3}, {1, 0, 6})}}));
}

TEST_F(Forms, AMaskAppliesToAPackedWeight) {
  const RawTensors tensors{{"p.compressed", floats(DType::f16, {1, 2}, {1, 2})},
                           {"p.bitmask", {"U8", {1, 1}, "\5"}},
                           {"p.shape", shape_part(1, 4)},
                           {"p._weight_mask", {"BOOL", {1, 4}, {0, 1, 1, 0}}}};
  write(tensors);
  EXPECT_EQ(read(kMasked), (RawTensors{{"p.weight", floats(DType::f16, {1, 4}, {0, 0, 2, 0})}}));
}

TEST_F(Forms, InnocentNamesStay) {
  configure(R"("model_type": "llama")");
  RawTensors tensors;
  for (const char* name : {"attention", "attention_mask", "p._weight_mask", "_mask", "q.weight_orig", "q.weight_u",
                           "conv.parametrizations.weight.original0", "conv.parametrizations.weight.original1"}) {
    tensors[name] = byte('\0');
  }
  write(tensors);
  EXPECT_EQ(read(kMasked), tensors);
}

TEST_F(Forms, AMaskThatCannotBeAppliedIsRefused) {
  configure(R"("model_type": "llama")");
  const RawTensor whole = weight(DType::f32, 2, 4, false);
  const RawTensor mask{"BOOL", {2, 4}, std::string(8, '\1')};
  const auto refuses_layer = [&](const RawTensors& parts, const Phrases& phrases) {
    RawTensors tensors;
    for (const auto& [name, tensor] : parts) tensors[kLayer + name] = tensor;
    write(tensors);
    return refused(phrases, kMasked);
  };
  const std::string chain = "parametrizations.weight.";
  EXPECT_TRUE(
      refuses_layer({{"weight", whole}, {"_weight_mask", transposed(mask)}}, {"_weight_mask", "[4, 2]", "[2, 4]"}));
  EXPECT_TRUE(refuses_layer({{"weight", whole}, {"_weight_mask", {"F4", {2, 4}, "abcd"}}}, {"_weight_mask", "F4"}));
  EXPECT_TRUE(refuses_layer({{"bias_orig", byte(3)}, {"bias_mask", byte(2)}}, {"bias_mask", "only 0 and 1"}));
  EXPECT_TRUE(refuses_layer({{"weight", whole}, {"weight_orig", whole}, {"weight_mask", mask}}, {"twice"}));
  EXPECT_TRUE(refuses_layer({{"weight", whole}, {"weight_mask", mask}}, {"weight_mask", "meaning is unknown"}));
  EXPECT_TRUE(refuses_layer({{"weight_orig", whole}}, {"weight_orig", "prune.remove"}));
  EXPECT_TRUE(refuses_layer({{chain + "original", whole}}, {"mask was not saved", "squash_mask"}));
  EXPECT_TRUE(refuses_layer({{chain + "original", whole}, {chain + "0.mask", mask}, {chain + "1._u", byte(1)}},
                            {"1._u", "remove_parametrizations"}));
}

/// The reader ignores the offsets, as compressed-tensors does.
RawTensors unstructured(const std::string& name, const std::vector<std::int64_t>& shape, const RawTensor& values,
                        const RawTensor& bitmask) {
  return {{name + ".compressed", values},
          {name + ".bitmask", bitmask},
          {name + ".shape", sizes(shape)},
          {name + ".row_offsets", sizes({0})}};
}

TEST_F(Forms, TheUnstructuredFormIsReadAsDense) {
  configure(R"("quantization_config": {"sparsity_config": {"format": "sparse-bitmask"}})");
  const RawTensor values = floats(DType::f16, {4}, {1, 2, 3, 4});
  const RawTensor bitmask{"U8", {2, 2}, {7, 0, 0, 1}};
  const RawTensor dense = floats(DType::f16, {2, 9}, {1, 2, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4});
  RawTensors tensors = unstructured("p.weight", {2, 9}, values, bitmask);
  tensors.merge(unstructured("p.bias", {3}, {"U8", {1}, "x"}, byte(2)));
  tensors.merge(unstructured("empty", {1000, 0}, {"F32", {0}, ""}, {"U8", {1000, 0}, ""}));
  tensors.merge(unstructured("scalar", {}, sizes({7}), byte(1)));
  write(tensors);
  EXPECT_EQ(read(), (RawTensors{{"p.weight", dense},
                                {"p.bias", {"U8", {3}, {0, 'x', 0}}},
                                {"empty", {"F32", {1000, 0}, ""}},
                                {"scalar", {"I64", {}, sizes({7}).bytes}}}));
  write(unstructured("p", {2, 9}, values, bitmask));  // As compressed-tensors 0.14 names the parts.
  EXPECT_EQ(read(), (RawTensors{{"p.weight", dense}}));
}

TEST_F(Forms, ADamagedUnstructuredTensorIsRefused) {
  const RawTensor values = floats(DType::f16, {2}, {1, 2});
  const auto refuses_parts = [&](const RawTensors& changed, const Phrases& phrases) {
    RawTensors tensors = changed;
    tensors.merge(unstructured("p.weight", {8}, values, byte(3)));
    write(tensors);
    return refused(phrases);
  };
  EXPECT_TRUE(refuses_parts({{"p.weight.bitmask", byte(7)}}, {"p.weight", "2 values", "marks 3"}));
  EXPECT_TRUE(refuses_parts({{"p.weight.bitmask", byte(1)}}, {"p.weight", "marks 1"}));
  EXPECT_TRUE(refuses_parts({{"p.weight.shape", sizes({1 << 20, 1 << 20})}}, {"p.weight.bitmask", "must be U8"}));
  EXPECT_TRUE(refuses_parts({{"p.weight.shape", sizes({INT64_MAX})}}, {"p.weight", "cannot be"}));
  EXPECT_TRUE(refuses_parts({{"p.weight.shape", sizes(std::vector<std::int64_t>(65, 1))}}, {"at most 64"}));
  EXPECT_TRUE(refuses_parts({{"p.weight.compressed", {"F4", {2}, "x"}}}, {"p.weight.compressed", "whole bytes"}));
  EXPECT_TRUE(refuses_parts({{"p.weight_scale", values}}, {"p.weight", "use the unquantised model"}));
}

class Conv1D : public Forms {
 protected:
  /// A packed weight of `rows` x 4, with no mark.
  static RawTensors layer(const std::string& name, std::int64_t rows, std::int64_t bias) {
    return {{name + ".compressed", weight(DType::f16, rows, 2, false)},
            {name + ".bitmask", {"U8", {rows, 1}, std::string(rows, '\3')}},
            {name + ".shape", shape_part(rows, 4)},
            {name + ".bias", {"U8", {bias}, std::string(bias, 'x')}}};
  }

  /// With the fields of each entry in the order of halftile's writer.
  void write_as_halftile(const RawTensors& tensors) const {
    std::vector<TensorInfo> infos;
    for (const auto& [name, tensor] : tensors) infos.push_back({name, tensor.dtype, tensor.shape});
    CheckpointWriter writer(scratch / "m/model.safetensors", infos, {.overwrite = true});
    for (const auto& [name, tensor] : tensors) writer.write(name, std::as_bytes(std::span(tensor.bytes)));
    writer.commit();
  }

  [[nodiscard]] Phrases turned() const {
    const CheckpointReader reader(scratch / "m");
    Phrases names;
    for (const TensorInfo& info : reader.tensors()) {
      if (info.transposed) names.push_back(info.name);
    }
    return names;
  }
};

TEST_F(Conv1D, IsKnownInsideOtherModels) {
  const std::vector<Phrases> models{
      {R"("encoder": {"model_type": "gpt_bigcode"}, "decoder": {"model_type": "gpt2"})",
       "decoder.transformer.h.0.attn.c_proj", "encoder.h.0.attn.c_proj"},
      {R"("text_config": {"model_type": "gpt2"})", "model.language_model.h.0.attn.c_proj", "visual.blocks.0.c_proj"},
      {R"("model_type": "decision_transformer")", "encoder.h.0.attn.c_proj", "predict_action.0"},
      {R"("model_type": "clvp", "decoder_config": {"model_type": "clvp_decoder"})",
       "speech_decoder_model.model.decoder.layers.0.mlp.c_fc",
       "speech_decoder_model.model.decoder.layers.0.attn.q_proj"}};
  for (const Phrases& model : models) {
    configure(model[0]);
    RawTensors tensors = layer(model[1], 4, 4);
    tensors.merge(layer(model[2], 4, 4));
    write(tensors);
    EXPECT_EQ(turned(), Phrases{model[1] + ".weight"});
  }
}

// `halftile compress --include` 0.1.0 did not know these layers, and packed them as they lay.
TEST_F(Conv1D, FollowsTheBiasesOrIsRefused) {
  configure(R"("decoder": {"model_type": "gpt2"})");
  const RawTensors square = layer("decoder.h.0.c_proj", 4, 4);
  for (const std::int64_t bias : {4, 8}) {
    RawTensors tensors = layer("decoder.h.0.c_fc", 8, bias);
    tensors.insert(square.begin(), square.end());
    write_as_halftile(tensors);
    EXPECT_EQ(turned().size(), bias == 8 ? 2 : 0);
  }
  write_as_halftile(square);
  EXPECT_TRUE(refused({"which way round", "decoder.h.0.c_proj.weight", "decompress each weight file"}));
}

}  // namespace
}  // namespace halftile::test
