//! Conventions that are only recognised, so that they are refused by name.

use narrowcast::DType;

use super::Convention;

pub static BITSANDBYTES: Convention = Convention {
    maker: "bitsandbytes",
    undecoded: &[".weight.absmax", ".SCB"],
    way_out: "load it in transformers, call dequantize() and save that",
    methods: &["bitsandbytes"],
    ..Convention::DEFAULT
};

pub static GPTQ_OR_AWQ: Convention = Convention {
    maker: "GPTQ or AWQ",
    undecoded: &[".qweight"],
    methods: &["gptq", "awq"],
    ..Convention::DEFAULT
};

pub static MLX: Convention = Convention {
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
    ..Convention::DEFAULT
};

pub static QUANTO: Convention = Convention {
    maker: "optimum-quanto",
    undecoded: &[".weight._data", ".weight._scale"],
    methods: &["quanto"],
    ..Convention::DEFAULT
};

pub static TORCHAO: Convention = Convention {
    maker: "torchao",
    undecoded: &["._weight_qdata"],
    methods: &["torchao"],
    ..Convention::DEFAULT
};
