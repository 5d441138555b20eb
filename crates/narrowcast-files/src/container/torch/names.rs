//! Finds the tensors in a pickle's dictionaries, lists and objects, and gives them dotted names.

use std::collections::HashSet;

use super::super::Object;
use super::pickle::{Node, Pickle, Value};
use super::tensor::{Storage, Tensor};
use crate::limits::{self, MAX_NESTING, MAX_TENSORS};
use crate::{Error, ErrorKind, Result};

/// The keys under which training scripts keep the model, the likeliest first.
const WRAPPERS: [&str; 8] = [
    "state_dict",
    "model_state_dict",
    "model_state",
    "model",
    "module",
    "params_ema",
    "params",
    "net",
];

/// The attributes of a `torch.nn.Module` whose entries `state_dict()` names as the module's own.
const MODULE_PARTS: [&str; 3] = ["_parameters", "_buffers", "_modules"];

/// A walk may cost this much for each instruction of the pickle. Shared lists and long keys would
/// otherwise multiply its work and its names without bound.
const EFFORT_PER_STEP: u64 = 64;
const EFFORT_OF_A_VISIT: u64 = 8;

#[derive(Default)]
pub struct Contents<'a> {
    pub tensors: Vec<(String, Tensor<'a>)>,
    pub objects: Vec<Object>,
}

struct PickleWalk<'a> {
    pickle: &'a Pickle,
    /// For each node, whether a tensor can be reached from it.
    holders: Vec<bool>,
    found: Contents<'a>,
    /// How many tensors were met, those that are not read included.
    tensors_met: usize,
    ancestors: Vec<Value>,
    effort_left: u64,
}

impl<'a> Contents<'a> {
    /// `stem` is the name of a tensor that is saved on its own.
    pub fn of(pickle: &'a Pickle, stem: &str) -> Result<Self> {
        let effort_left = pickle.steps * EFFORT_PER_STEP + (1 << 16);
        let holders = pickle.leading_to(|value| Tensor::of(pickle, value).is_some());
        let (found, ancestors) = (Self::default(), Vec::new());
        let mut walk =
            PickleWalk { pickle, holders, found, tensors_met: 0, ancestors, effort_left };
        let is_alone = Tensor::of(pickle, pickle.root).is_some();
        walk.visit(pickle.root, if is_alone { stem } else { "" }.into())?;
        let mut found = walk.found;
        found.unwrap(pickle);
        let is_explained = found.objects.iter().any(|object| object.tensor_kind.is_some());
        if let Some(key) = found.unseen_storage(pickle).filter(|_| !is_explained) {
            let tensor_kind = Some("a storage without a named tensor".into());
            found.objects.push(Object { name: key.into(), tensor_kind });
        }
        Ok(found)
    }

    /// The key of a storage that none of the tensors views.
    fn unseen_storage(&self, pickle: &'a Pickle) -> Option<&'a str> {
        let seen =
            HashSet::<&str>::from_iter(self.tensors.iter().map(|(_, tensor)| tensor.storage));
        let storages = pickle.nodes.iter().filter_map(|node| Storage::of(pickle, node));
        storages.map(|storage| storage.key).find(|key| !seen.contains(key))
    }

    /// Takes the key that holds the model off its tensors' names, unless two would then be alike.
    fn unwrap(&mut self, pickle: &Pickle) {
        let pairs = pickle.pairs(pickle.root).unwrap_or_default();
        let holds_model = |wrapper: &&str| {
            let is_it = |&[key, value]: &[Value; 2]| {
                pickle.text(key) == Some(*wrapper) && pickle.list(value).is_none()
            };
            let mut inner = self.tensors.iter().filter_map(|(name, _)| name.strip_prefix(wrapper));
            pairs.iter().any(is_it) && inner.any(|rest| rest.starts_with('.'))
        };
        let Some(wrapper) = WRAPPERS.into_iter().find(holds_model) else { return };
        let prefix = format!("{wrapper}.");
        let names = self.tensors.iter().map(|(name, _)| name.strip_prefix(&prefix).unwrap_or(name));
        if HashSet::<&str>::from_iter(names).len() == self.tensors.len() {
            for (name, _) in self.tensors.iter_mut().filter(|(name, _)| name.starts_with(&prefix)) {
                name.drain(..prefix.len());
            }
        }
    }
}

fn numbered<'a>(items: impl IntoIterator<Item = &'a Value>) -> Vec<[Value; 2]> {
    let number = |index: &mut i64, &item: &Value| {
        let key = Value::Int(*index);
        *index += if let Value::Skipped(count) = item { count as i64 } else { 1 };
        Some([key, item])
    };
    items.into_iter().scan(0, number).collect()
}

impl PickleWalk<'_> {
    fn spend(&mut self, effort: usize) -> Result<()> {
        self.effort_left = self.effort_left.checked_sub(effort as u64).ok_or_else(|| {
            let message = "the pickle repeats its objects too often; save the state_dict alone";
            Error::new(ErrorKind::Limit, message)
        })?;
        Ok(())
    }

    fn holds_tensors(&self, value: Value) -> bool {
        matches!(value, Value::Node(index) if self.holders[index as usize])
    }

    fn visit(&mut self, value: Value, name: String) -> Result<()> {
        self.spend(EFFORT_OF_A_VISIT as usize + name.len())?;
        if let Some(tensor) = Tensor::of(self.pickle, value) {
            self.tensors_met += 1;
            self.spend(size_of::<(String, Tensor)>())?;
            match tensor {
                Ok(tensor) => self.found.tensors.push((name, tensor)),
                Err(kind) => self.found.objects.push(Object { name, tensor_kind: Some(kind) }),
            }
            return limits::check(self.tensors_met, MAX_TENSORS, "tensors");
        }
        let (tensors_before, objects_before) = (self.tensors_met, self.found.objects.len());
        if self.holds_tensors(value) && !self.ancestors.contains(&value) {
            let entries = self.entries(value)?;
            self.visit_all(value, &entries, &name)?;
        }
        // What holds no tensor is listed once, by its own name.
        if self.tensors_met == tensors_before {
            self.found.objects.truncate(objects_before);
            self.found.objects.push(Object { name, tensor_kind: None });
        }
        Ok(())
    }

    /// The keys and values in a dictionary, a list or an object.
    fn entries(&mut self, value: Value) -> Result<Vec<[Value; 2]>> {
        let pickle = self.pickle;
        let Some(Node::Call { arguments, items, state, .. }) = pickle.node(value) else {
            return Ok(pickle
                .pairs(value)
                .or(pickle.list(value).map(numbered))
                .unwrap_or_default());
        };
        let mut entries = pickle.pairs(value).unwrap_or_default();
        let (mut attributes, mut unnamed) = (Vec::new(), Vec::new());
        if entries.is_empty() {
            let arguments = pickle.base_contents(value).unwrap_or(*arguments);
            let arguments = pickle.list(arguments).filter(|_| self.holds_tensors(arguments));
            unnamed.extend(arguments.unwrap_or_default().iter().chain(items));
        }
        // An object with slots has a pair of dictionaries.
        for part in pickle.list(*state).unwrap_or(std::slice::from_ref(state)) {
            match pickle.pairs(*part) {
                Some(pairs) => attributes.extend(pairs),
                None => unnamed.push(part),
            }
            self.spend(1 + attributes.len())?;
        }
        let mut inner = numbered(unnamed);
        for [key, value] in attributes {
            let is_part = pickle.text(key).is_some_and(|key| MODULE_PARTS.contains(&key));
            let pairs = pickle.pairs(value).filter(|_| is_part).unwrap_or(vec![[key, value]]);
            self.spend(pairs.len())?;
            inner.extend(pairs);
        }
        self.spend(inner.len())?;
        // Some dictionaries repeat their entries as attributes.
        let keys = HashSet::<&str>::from_iter(entries.iter().filter_map(|it| pickle.text(it[0])));
        entries.extend(inner.into_iter().filter(|&[key, value]| {
            self.holds_tensors(value) && pickle.text(key).is_none_or(|key| !keys.contains(key))
        }));
        Ok(entries)
    }

    fn visit_all(&mut self, holder: Value, pairs: &[[Value; 2]], name: &str) -> Result<()> {
        self.ancestors.push(holder);
        limits::check(self.ancestors.len(), MAX_NESTING, "levels of nesting")?;
        let dot = if self.ancestors.len() > 1 { "." } else { "" };
        for (position, &[key, item]) in pairs.iter().enumerate() {
            let name = match (self.pickle.text(key), key) {
                (Some(key), _) => format!("{name}{dot}{key}"),
                (None, Value::Int(key)) => format!("{name}{dot}{key}"),
                (None, _) => format!("{name}{dot}#{position}"),
            };
            self.visit(item, name)?;
        }
        self.ancestors.pop();
        Ok(())
    }
}
