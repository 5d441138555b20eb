//! Layouts that are only recognised, so that they are refused by name.

use narrowcast::DType;

use super::Layout;

pub static BITSANDBYTES: Layout = Layout {
    maker: "bitsandbytes",
    undecoded: &[".weight.absmax", ".SCB"],
    way_out: "load it in transformers, call dequantize() and save that",
    methods: &["bitsandbytes"],
    ..Layout::DEFAULT
};

pub static GPTQ_OR_AWQ: Layout = Layout {
    maker: "GPTQ or AWQ",
    undecoded: &[".qweight"],
    methods: &["gptq", "awq"],
    ..Layout::DEFAULT
};

pub static MLX: Layout = Layout {
    maker: "MLX",
    find: |codes, neighbours| {
        let module = codes.name.strip_suffix("weight").filter(|_| codes.is(DType::U32));
        match module.and_then(|module| neighbours.get(module, "scales")) {
            Some(_) => Err(MLX.refuse("codes in 32-bit words, with scales")),
            None => Ok(None),
        }
    },
    undecoded: &["_proj.biases"],
    way_out: "decode it with `mlx_lm.convert --dequantize`",
    ..Layout::DEFAULT
};

pub static QUANTO: Layout = Layout {
    maker: "optimum-quanto",
    undecoded: &[".weight._data", ".weight._scale"],
    methods: &["quanto"],
    ..Layout::DEFAULT
};

pub static TORCHAO: Layout = Layout {
    maker: "torchao",
    undecoded: &["._weight_qdata"],
    methods: &["torchao"],
    ..Layout::DEFAULT
};
