//! What is known of architectures, by the names of their layers and by a config's `model_type`.
//!
//! Checked against transformers 5.27 with compressed-tensors 0.21 by `scripts/check-architectures`.
//! [`FUSED`] and [`UNQUANTIZED_IN_ENGINES`] are read from the source of vLLM 0.35 and SGLang 1.0.

/// A layer is linear if one of the words in its own name is among these, as in `q_proj` or `fc1`.
pub const LINEAR_WORDS: &[&str] = &[
    "dense", "fc", "ff", "ffn", "ffw", "lin", "linear", "pointwise", "proj", "project",
    "projection", "projector", "pwconv", "qkv", "wqkv",
];

/// Words that make a name a table's after all, as in `proj_emb`.
pub const TABLE_WORDS: &[&str] = &["bias", "codebook", "emb", "table", "token", "tokens"];

/// Names that mean a linear layer within a numbered block, as do those in [`FUSED`]. Elsewhere
/// `query` may be an embedding. A layer that is only a number, as in `mlp.0`, goes by its parent.
pub const LINEAR_IN_BLOCKS: &[&str] = &[
    "Wi", "Wk", "Wo", "Wq", "Wv", "attention_out", "attention_weights", "attn_layer", "attn_out",
    "c_attn", "down", "gate_attn", "intermediate", "k", "key", "key_global", "layer_1", "layer_2",
    "mlp", "o", "out", "output", "q", "q_attn", "query", "query_global", "query_key",
    "query_key_value", "receptance", "reduction", "sampling_offsets", "to_key", "to_out",
    "to_query", "up", "v", "value", "value_global", "w2", "w_0", "w_1", "w_out", "wi", "wo_a",
    "wo_b", "wo_ud", "wq_b", "wkv_a", "wkv_b",
];

/// Layers whose name contains `embed` are embeddings too.
pub const EMBEDDINGS: &[&str] = &[
    "wte", "wpe", "shared", "relative_attention_bias", "emb", "pos_emb", "tok_emb",
];

/// A model's last layers, with those that end in `_head`. They are often tied or newly made, and
/// then not in its files.
pub const HEADS: &[&str] = &[
    "lm_head", "head", "cls", "classifier", "pre_classifier", "classification_head", "score",
    "qa_outputs", "embed_out", "proj_out", "output_projection", "vocab_transform",
    "vocab_projector", "pooler",
];

/// The endings of routers' names. Whatever lies within a `router` is one too.
pub const ROUTERS: &[&str] = &["gate", "shared_expert_gate", "gate.wg", "gate.linear"];

/// Parts of the names of layers that engines build without quantization.
pub const UNQUANTIZED_IN_ENGINES: &[&str] = &["eh_proj", "merging_layer", "mlp1"];

/// Layers that engines fuse into one matrix, with one scheme and one global scale. A layer belongs
/// to the first set whose first member lies beside it, or else to the first that names it.
pub const FUSED: &[&[&str]] = &[
    &[
        "q_proj", "k_proj", "v_proj", "a_proj", "b_proj", "f_proj", "g_proj", "f_a_proj",
        "g_a_proj", "index_q_proj", "index_k_proj", "output_gate_proj", "o_gate_proj",
    ],
    &["q_a_proj", "kv_a_proj_with_mqa", "g_proj"],
    &["f_b_proj", "g_b_proj"],
    &["query", "key", "value"],
    &["q", "k", "v"],
    &["q_lin", "k_lin", "v_lin"],
    &["query_net", "key_net", "value_net"],
    &["key_proj", "value_proj"],
    &["wq", "wk", "wv"],
    &["weights_proj", "wk"],
    &["wq_a", "wkv"],
    &["wgate", "wkv"],
    &["wq_du", "wk_dv", "wv_dv", "wr_du"],
    &["key_value_projection", "key_gate_projection"],
    &["to_q", "to_k", "to_v"],
    &["add_q_proj", "add_k_proj", "add_v_proj"],
    &["in_proj_qkv", "in_proj_z"],
    &["in_proj_b", "in_proj_a"],
    &["input_mix_weight_down", "block_inject_weight"],
    &["gate_proj", "up_proj", "dense_h_to_4h"],
    &["w3", "w1"],
    &["w1", "w2"],
    &["fc3", "fc1"],
    &["c_fc_0", "c_fc_1"],
    &["wi_0", "wi_1"],
];

/// What SGLang calls a fused layer, by the first of its set.
pub const FUSED_NAMES: &[(&str, &str)] = &[
    ("q_proj", "qkv_proj"), ("query", "qkv_proj"), ("wq", "wqkv"), ("gate_proj", "gate_up_proj"),
    ("w3", "gate_up_proj"), ("q_a_proj", "fused_qkv_a_proj_with_mqa"),
    ("in_proj_qkv", "in_proj_qkvz"), ("in_proj_b", "in_proj_ba"),
];

/// Parts that a loader may drop from the middle of a module's name.
pub const WRAPPERS: &[&str] = &["model", "vision_model", "text_model"];

/// Parts of the names of small tensors that need more precision than 16 bits have: routers'
/// biases, rotary frequencies, the decays of state spaces, and diffusion schedules.
pub const NEED_F32: &[&str] = &[
    "e_score_correction", "expert_bias", "gate.bias", "router.bias", "router_bias", "inv_freq",
    "freqs", "rope.periods", "A_log", "dt_bias", "dt_proj.bias", "time_decay", "time_first",
    "recurrent_param", "alphas_cumprod", "betas", "sigmas", "posterior_variance",
    "posterior_log_variance", "posterior_mean_coef",
];

/// Keys of a config that show that a model's input is sound or images, which come in f32.
pub const FLOAT_INPUT_KEYS: &[&str] = &[
    "num_mel_bins", "conv_dim", "input_feat_per_channel", "image_size", "num_channels",
];

/// Models whose linear layers are of another class than `Linear`.
pub const OTHER_LINEAR_CLASSES: &[(&str, &str)] = &[
    ("clvp", "Conv1D"),
    ("clvp_decoder", "Conv1D"),
    ("decision_transformer", "Conv1D"),
    ("gpt-sw3", "Conv1D"),
    ("gpt2", "Conv1D"),
    ("imagegpt", "Conv1D"),
    ("openai-gpt", "Conv1D"),
    ("ibert", "QuantLinear"),
];

/// Models with weights, other than experts', that transformers splits, joins or permutes while it
/// loads them, and the endings of the linear layers among those. It then loses their scales.
pub const RESHAPED: &[(&[&str], &[&str])] = &[
    (&["bailing_hybrid", "glm5_next", "glm5_next_text", "kimi_linear", "olmo_hybrid"], &[]),
    (&["ernie4_5_vl_moe", "ovis2_5", "qwen4_exp", "qwen4_exp_text", "step3p7"], &[]),
    (&["inkling2", "inkling2_loop", "inkling2_loop_text", "inkling2_text"], &[]),
    (&["gradium_phonon_tts", "lara_mini"], &["self_attn.in_proj", "linear_attn.in_proj"]),
    (&["gte"], &["qkv_proj", "up_gate_proj"]),
    (&["hrm_text"], &["gqkv_proj", "gate_up_proj"]),
    (&["jina_embeddings_v3", "nomic_bert"], &["Wqkv"]),
    (&["kimi_k25"], &["wqkv"]),
    (&["minimax_m3_vl"], &["shared_experts.gate_proj", "shared_experts.up_proj"]),
    (&["mistral_large4"], &["attention.wq", "attention.wk"]),
    (&["molmo2", "molmo2_text", "molmo3", "molmo3_text"], &["att_proj", "ff_proj"]),
    (&["nemo_speechlm"], &["w_qkv"]),
    (&["nemotron_h_omni", "qianfan_ocr", "radio"], &["attn.qkv"]),
    (&["tipsv2", "tipsv2_dpt", "tipsv2_vision_model"], &["attn.qkv"]),
    (&["sapiens2"], &["w12"]),
    (&["unlimited_ocr"], &["qkv_proj"]),
];

/// Models whose stacked experts transformers replaces by separate ones if there is a quantization
/// config, and then does not find.
pub const UNSTACKED_WHEN_QUANTIZED: &[&str] = &["llama4", "llama4_text"];

/// Models whose layers transformers renames so much that a config cannot point at them.
pub const RENAMED: &[&str] = &[
    "audio-spectrogram-transformer", "axk2", "bailing_hybrid", "beit", "cohere_asr",
    "cohere_asr_v2", "conditional_detr", "cosmos3_edge", "cosmos3_omni", "d_fine", "deepseek_ocr2",
    "deepseek_v4", "deformable_detr", "deit", "depth_anything", "depth_pro", "detr", "dinov2",
    "dinov2_with_registers", "dory", "ergo", "ernie4_5_vl_moe", "gradium_phonon_tts",
    "grounding-dino", "gte", "hrm_text", "hunyuan_vl", "hy_v4_vl", "ijepa", "inkling2",
    "inkling2_loop", "inkling2_loop_text", "inkling2_text", "inkling_mm_model",
    "jina_embeddings_v3", "kimi_k25", "lara_mini", "lfm3", "lfm3_vl", "lfm3_vl_vision",
    "liquid_codec", "llava_onevision1_5", "llava_onevision1_5_vision", "lw_detr", "mask2former",
    "maskformer", "minicpm5_moe", "minimax_m3_vl", "mistral_large4", "mistral_large4_text",
    "mm-grounding-dino", "molmo2", "molmo2_text", "molmo3", "molmo3_text", "nemo_speechlm",
    "nemotron_h_omni", "nomic_bert", "oneformer", "ovis2_5", "phimoe", "pixio", "pp_doclayout_v3",
    "pp_doclayout_v4", "prompt_depth_anything", "qianfan_ocr", "radio", "rf_detr", "sapiens2",
    "segformer", "step3p7", "swin", "timesfm2_5", "tipsv2", "tipsv2_dpt", "tipsv2_text_model",
    "tipsv2_vision_model", "unlimited_ocr", "vision-encoder-decoder", "vision-text-dual-encoder",
    "vit", "vit_mae", "vit_msn", "vivit", "zoedepth",
];

/// Models that read their layers' `weight` while transformers sets them up. A layer in FP4 has
/// none until it is decoded.
pub const READ_WEIGHTS_EARLY: &[&str] = &[
    "align", "altclip", "blt", "bridgetower", "chinese_clip", "chinese_clip_vision_model", "chmv2",
    "clap", "clipseg", "cohere2_vision", "colmodernvbert", "colpali", "cvt", "d_fine",
    "data2vec-audio", "deepseek_vl", "deepseek_vl_hybrid", "deformable_detr", "deimv2",
    "depth_anything", "depth_pro", "dinov2", "dinov2_with_registers", "dinov3_vit", "eomt",
    "falcon", "falcon_mamba", "fastspeech2_conformer", "fastspeech2_conformer_with_hifigan",
    "gemma3", "gpt_bigcode", "grounding-dino", "groupvit", "hiera", "ijepa", "kosmos-2", "lfm2_vl",
    "llava_onevision", "longt5", "lw_detr", "lw_detr_vit", "mamba", "mamba2", "mask2former",
    "mgp-str", "mlcd", "mlcd_vision_model", "mm-grounding-dino", "modernbert", "modernbert-decoder",
    "modernvbert", "mt5", "nanochat", "nemotron_h_omni", "neomme", "neucodec", "omdet-turbo",
    "oneformer", "owlv2", "owlvit", "paligemma", "pe_audio", "pe_audio_video", "pe_video", "pi0",
    "pi05", "pix2struct", "pop2piano", "pp_doclayout_v2", "pp_doclayout_v3", "pp_doclayout_v4",
    "prompt_depth_anything", "pvt", "pvt_v2", "radio", "recurrent_gemma", "rf_detr",
    "rf_detr_dinov2", "rt_detr", "rt_detr_v2", "rwkv", "sam3_lite_text",
    "sam3_lite_text_text_model", "sapiens2", "seamless_m4t", "seamless_m4t_v2", "seggpt",
    "shieldgemma2", "siglip", "siglip2", "siglip2_vision_model", "siglip_vision_model",
    "speech-encoder-decoder", "swiftformer", "swin2sr", "switch_transformers", "t5", "t5gemma2",
    "timesformer", "tipsv2", "tipsv2_dpt", "tipsv2_vision_model", "udop", "ultravbert", "umt5",
    "unispeech", "unispeech-sat", "videomt", "videoprism", "videoprism_vision_model", "vitdet",
    "vitpose", "vitpose_backbone", "vjepa2", "wav2vec2", "wav2vec2-bert", "wav2vec2-conformer",
    "wavlm", "xclip", "xcodec", "xcodec2", "xlstm",
];
