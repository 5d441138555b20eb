//! What PyTorch's calls in a pickle would make: storages, and the tensors that view them.

use narrowcast::DType;

use super::super::Encoding;
use super::pickle::{Node, Pickle, Value};
use crate::limits::MAX_RANK;

/// The storages' classes, less `Storage`.
const CLASSES: [(&str, Encoding); 12] = {
    use {DType::*, Encoding::*};
    [
        ("Float", Number(F32)),
        ("BFloat16", Number(Bf16)),
        ("Half", Number(F16)),
        ("Double", Number(F64)),
        ("Long", Number(I64)),
        ("Int", Number(I32)),
        ("Short", Number(I16)),
        ("Char", Number(I8)),
        ("Byte", Number(U8)),
        ("Untyped", Number(U8)),
        ("Bool", Bool),
        ("ComplexFloat", Complex64),
    ]
};

/// The bytes of an element in the storages that are only stepped over.
const OTHER_WIDTHS: [(&str, u64); 6] = [
    ("ComplexDouble", 16),
    ("QInt32", 4),
    ("QInt8", 1),
    ("QUInt8", 1),
    ("QUInt4x2", 1),
    ("QUInt2x4", 1),
];

fn type_name(global: &str) -> &str {
    global.rsplit('.').next().unwrap_or(global).trim_end_matches("Storage")
}

/// `name` is that of a storage's class, or of a type that has no class of its own.
fn encoding_of(name: &str) -> Option<Encoding> {
    let class = CLASSES.iter().find(|(known, _)| *known == name).map(|&(_, encoding)| encoding);
    let dtype = || DType::ALL.iter().copied().find(|dtype| dtype.numpy_name() == name);
    class.or_else(|| dtype().map(Encoding::Number))
}

pub struct Storage<'a> {
    pub key: &'a str,
    class: &'a str,
    /// Where it starts in the stored one, of which very old files may take a part.
    first: usize,
}

impl<'a> Storage<'a> {
    pub fn of(pickle: &'a Pickle, node: &Node) -> Option<Self> {
        let Node::Persistent(id) = node else { return None };
        let [_, class, key, _, _, ref view @ ..] = *pickle.list(*id)? else { return None };
        let first = match view.first().and_then(|&view| pickle.list(view)) {
            Some(view) => view.get(1)?.count()?,
            None => 0,
        };
        Some(Self { key: pickle.text(key)?, class: type_name(pickle.global(class)?), first })
    }

    pub fn width(&self) -> Option<u64> {
        let other = || OTHER_WIDTHS.iter().find(|(known, _)| *known == self.class);
        match encoding_of(self.class) {
            Some(encoding) => Some(encoding.bits().div_ceil(8).into()),
            None => other().map(|&(_, width)| width),
        }
    }
}

/// Whether a call of NumPy's makes floats with several axes, which may be weights. Its other arrays
/// are histories and the states of random generators.
fn is_numpy_matrix(pickle: &Pickle, call: Value, arguments: &[Value]) -> bool {
    let Some(Node::Call { state, .. }) = pickle.node(call) else { return false };
    let parts = || pickle.list(*state).unwrap_or(arguments).iter().take(4);
    let dtype = |&part| pickle.text(*pickle.call(part)?.1.first()?);
    parts().filter_map(dtype).any(|name| name.starts_with('f'))
        && parts().any(|&part| pickle.list(part).is_some_and(|shape| shape.len() > 1))
}

/// Its offset and strides count elements, and those of FP4 count pairs, as its shape does.
pub struct Tensor<'a> {
    pub storage: &'a str,
    pub encoding: Encoding,
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

impl<'a> Tensor<'a> {
    /// `None` if the value is no tensor. The kind of tensor, if it is one that is not read.
    pub fn of(pickle: &'a Pickle, value: Value) -> Option<Result<Self, String>> {
        const MOST_WRAPPERS: usize = 4;
        let (mut function, mut arguments) = pickle.call(value)?;
        if function.starts_with("numpy.") && is_numpy_matrix(pickle, value, arguments) {
            return Some(Err("a NumPy array".into()));
        }
        if !function.starts_with("torch.") || !function.contains("._rebuild") {
            return None;
        }
        for _ in 0..MOST_WRAPPERS {
            let inner = match (function.rsplit('.').next()?, arguments) {
                ("_rebuild_parameter" | "_rebuild_parameter_with_state", &[data, ..]) => {
                    pickle.call(data)
                }
                ("_rebuild_from_type" | "_rebuild_from_type_v2", &[function, _, arguments, ..]) => {
                    pickle.global(function).zip(pickle.list(arguments))
                }
                _ => None,
            };
            (function, arguments) = inner.unwrap_or((function, arguments));
        }
        Some(Self::dense(pickle, function, arguments).map_err(String::from))
    }

    fn dense(pickle: &'a Pickle, function: &'a str, arguments: &[Value]) -> Result<Self, &'a str> {
        let (dtype, flags) = match function {
            "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2" => {
                (None, arguments.get(6))
            }
            "torch._utils._rebuild_tensor_v3" => (arguments.get(6), arguments.get(7)),
            _ => return Err(function),
        };
        let mut flags = flags.and_then(|&flags| pickle.pairs(flags)).into_iter().flatten();
        if flags.any(|[_, is_set]| is_set != Value::Int(0)) {
            return Err("a negated or conjugated view");
        }
        let counts = |list: Value| {
            let list = pickle.list(list).filter(|list| list.len() <= MAX_RANK)?;
            list.iter().map(|value| value.count()).collect::<Option<Vec<_>>>()
        };
        let parse = || {
            let [storage, offset, shape, strides, ..] = *arguments else { return None };
            let storage = Storage::of(pickle, pickle.node(storage)?)?;
            let name = match dtype {
                Some(&dtype) => type_name(pickle.global(dtype)?),
                None => storage.class,
            };
            let Some(encoding) = encoding_of(name) else { return Some(Err(name)) };
            let offset = offset.count()?.checked_add(storage.first)?;
            let (shape, strides) = (counts(shape)?, counts(strides)?);
            let is_whole = shape.len() == strides.len();
            is_whole.then_some(Ok(Self { storage: storage.key, encoding, offset, shape, strides }))
        };
        parse().unwrap_or(Err("a tensor with too many axes or unknown arguments"))
    }
}
