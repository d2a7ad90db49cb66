"""Packs a Llama model with compressed-tensors itself: oracle.py IN OUT."""

import sys

import compressed_tensors
from compressed_tensors import ModelCompressor, Sparse24BitMaskConfig
from transformers import LlamaForCausalLM

assert compressed_tensors.__version__ == "0.14.0.1"
source, target = sys.argv[1:]
model = LlamaForCausalLM.from_pretrained(source)
compressor = ModelCompressor(Sparse24BitMaskConfig(targets=["Linear"], ignore=["lm_head"], global_sparsity=0.5))
model.save_pretrained(target, state_dict=compressor.compress(model), max_shard_size="10KB")
compressor.update_config(target)
