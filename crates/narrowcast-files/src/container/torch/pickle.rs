//! Reads a pickle as plain data. A call is recorded, and never made.
//!
//! The pickle crates build whole values, byte strings included, or lack the persistent ids and the
//! shared references that PyTorch's files are made of.

use std::io::{self, BufRead, Read};
use std::path::Path;

use super::super::damaged;
use crate::limits::MAX_RANK;
use crate::{Error, ErrorKind, Result};

/// Longer texts are no names, and are skipped.
const LONGEST_TEXT: u64 = 4096;
/// This much text takes as much memory as an instruction may, and counts as one.
const TEXT_BYTES_PER_STEP: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    None,
    /// Booleans too.
    Int(i64),
    Node(u32),
    /// A float, a byte string or the like.
    Other,
    /// So many items of a long list that hold no object, as in a history of losses.
    Skipped(usize),
}

#[derive(Debug)]
pub enum Node {
    Text(Box<str>),
    /// A class or a function, as `module.name`.
    Global(Box<str>),
    /// A list, a tuple or a set.
    List(Vec<Value>),
    /// Keys and values in turn.
    Dict(Vec<Value>),
    /// What stands for something that is stored outside the pickle.
    Persistent(Value),
    /// `items` are what was then put into the object, as into a list or a dictionary, and
    /// `state` is what it was then given, which is usually its attributes.
    Call {
        callable: Value,
        arguments: Value,
        items: Vec<Value>,
        is_keyed: bool,
        state: Value,
    },
}

#[derive(Debug)]
pub struct Pickle {
    pub root: Value,
    pub nodes: Vec<Node>,
    pub steps: u64,
}

impl Pickle {
    /// Reads up to the pickle's end, in at most `most_steps` instructions.
    pub fn read(input: &mut dyn BufRead, path: &Path, most_steps: u64) -> Result<Self> {
        let mut unpickler = Unpickler::default();
        while unpickler.steps < most_steps {
            unpickler.steps += 1;
            match unpickler.step(input) {
                Ok(None) => {}
                Ok(Some(root)) => {
                    return Ok(Self { root, nodes: unpickler.nodes, steps: unpickler.steps });
                }
                Err(cause) if cause.kind() == io::ErrorKind::Other => {
                    return Err(damaged(format!("the pickle {cause}, or has protocol 0")));
                }
                Err(cause) => return Err(Error::reading(path, cause)),
            }
        }
        Err(Error::new(
            ErrorKind::Limit,
            format!(
                "the pickle exceeds the limit of {most_steps} instructions; save the state_dict \
                 alone"
            ),
        ))
    }

    pub fn node(&self, value: Value) -> Option<&Node> {
        if let Value::Node(index) = value { Some(&self.nodes[index as usize]) } else { None }
    }

    pub fn text(&self, value: Value) -> Option<&str> {
        if let Node::Text(text) = self.node(value)? { Some(text) } else { None }
    }

    pub fn global(&self, value: Value) -> Option<&str> {
        if let Node::Global(name) = self.node(value)? { Some(name) } else { None }
    }

    pub fn list(&self, value: Value) -> Option<&[Value]> {
        if let Node::List(items) = self.node(value)? { Some(items) } else { None }
    }

    /// The name and the arguments of what was called.
    pub fn call(&self, value: Value) -> Option<(&str, &[Value])> {
        let Node::Call { callable, arguments, .. } = self.node(value)? else { return None };
        Some((self.global(*callable)?, self.list(*arguments)?))
    }

    /// The contents of a subclass of a dictionary, a list or a tuple, as protocol 1 stores them.
    pub fn base_contents(&self, value: Value) -> Option<Value> {
        match self.call(value)? {
            ("copy_reg._reconstructor" | "copyreg._reconstructor", &[_, _, it]) => Some(it),
            _ => None,
        }
    }

    /// For each node, whether it is wanted or holds, however deeply, one that is.
    pub fn leading_to(&self, is_wanted: impl Fn(Value) -> bool) -> Vec<bool> {
        let (mut parents, mut pending) = (Vec::new(), Vec::new());
        for (node, index) in self.nodes.iter().zip(0..) {
            let (items, more) = match node {
                _ if is_wanted(Value::Node(index)) => {
                    pending.push(index);
                    continue;
                }
                Node::List(items) | Node::Dict(items) => (items, [Value::None; 2]),
                Node::Call { arguments, items, state, .. } => (items, [*arguments, *state]),
                _ => continue,
            };
            parents.extend(items.iter().chain(&more).filter_map(|&value| match value {
                Value::Node(child) => Some((child, index)),
                _ => None,
            }));
        }
        parents.sort_unstable();
        let mut leads = vec![false; self.nodes.len()];
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut leads[index as usize], true) {
                let own = &parents[parents.partition_point(|&(child, _)| child < index)..];
                pending.extend(own.iter().take_while(|it| it.0 == index).map(|it| it.1));
            }
        }
        leads
    }

    /// The keys and values of a dictionary, or of an object that was filled like one.
    pub fn pairs(&self, value: Value) -> Option<Vec<[Value; 2]>> {
        let (given, items) = match self.node(value)? {
            Node::Dict(items) => (None, items),
            Node::Call { items, is_keyed: true, .. } => (None, items),
            Node::Call { items, .. } => match self.call(value)? {
                // Python 2 passed the pairs as an argument.
                ("collections.OrderedDict", arguments) => (arguments.first(), items),
                _ => match self.node(self.base_contents(value)?)? {
                    Node::Dict(items) => (None, items),
                    _ => return None,
                },
            },
            _ => return None,
        };
        let given = given.and_then(|&pairs| self.list(pairs)).unwrap_or_default();
        let given = given.iter().filter_map(|&pair| self.list(pair)?.try_into().ok());
        Some(given.chain(items.as_chunks().0.iter().copied()).collect())
    }
}

impl Value {
    fn is_node(&self) -> bool {
        matches!(self, Self::Node(_))
    }

    pub fn count(self) -> Option<usize> {
        if let Self::Int(number) = self { number.try_into().ok() } else { None }
    }
}

#[derive(Default)]
struct Unpickler {
    nodes: Vec<Node>,
    stack: Vec<Value>,
    /// The stack's height at each mark.
    marks: Vec<usize>,
    memo: Vec<Value>,
    steps: u64,
}

fn fault(what: &str) -> io::Error {
    io::Error::other(what.to_owned())
}

/// An unsigned little-endian number.
fn number(input: &mut dyn BufRead, bytes: usize) -> io::Result<u64> {
    let mut word = [0; 8];
    input.read_exact(&mut word[..bytes])?;
    Ok(u64::from_le_bytes(word))
}

fn skip(input: &mut dyn BufRead, bytes: u64) -> io::Result<Value> {
    let skipped = io::copy(&mut input.take(bytes), &mut io::sink())?;
    if skipped == bytes { Ok(Value::Other) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn line(input: &mut dyn BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    input.take(LONGEST_TEXT).read_until(b'\n', &mut line)?;
    match line.pop() {
        Some(b'\n') => Ok(String::from_utf8_lossy(&line).into_owned()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

impl Unpickler {
    /// Does one instruction of protocols 1 to 5. Gives the pickle's value at its end.
    fn step(&mut self, input: &mut dyn BufRead) -> io::Result<Option<Value>> {
        let code = number(input, 1)? as u8;
        let value = match code {
            b'.' => return self.pop().map(Some),
            b'N' => Value::None,
            0x88 | 0x89 => Value::Int((code == 0x88).into()),
            b'K' => Value::Int(number(input, 1)? as i64),
            b'M' => Value::Int(number(input, 2)? as i64),
            b'J' => Value::Int((number(input, 4)? as i32).into()),
            b'I' | b'L' => {
                line(input)?.trim_end_matches('L').parse().map_or(Value::Other, Value::Int)
            }
            // An integer of any length, in two's complement.
            0x8a | 0x8b => match number(input, if code == 0x8a { 1 } else { 4 })? {
                0 => Value::Int(0),
                bytes @ 1..=8 => {
                    let unused = 64 - 8 * bytes;
                    Value::Int((number(input, bytes as usize)? << unused) as i64 >> unused)
                }
                bytes => skip(input, bytes)?,
            },
            b'G' => skip(input, 8)?,
            // Texts and then byte strings, by the size of their lengths.
            b'U' | 0x8c => self.text(input, 1)?,
            b'T' | b'X' => self.text(input, 4)?,
            0x8d => self.text(input, 8)?,
            b'C' => number(input, 1).and_then(|bytes| skip(input, bytes))?,
            b'B' => number(input, 4).and_then(|bytes| skip(input, bytes))?,
            0x8e | 0x96 => number(input, 8).and_then(|bytes| skip(input, bytes))?,
            // Objects in Python's registry of extensions.
            0x82..=0x84 => skip(input, 1 << (code - 0x82))?,
            b')' | b']' | 0x8f => self.add(Node::List(Vec::new())),
            b'}' => self.add(Node::Dict(Vec::new())),
            b't' | b'l' | 0x91 => self.pop_marked().map(|items| self.add(Node::List(items)))?,
            b'd' => self.pop_marked().map(|items| self.add(Node::Dict(items)))?,
            0x85..=0x87 => {
                let items = self.pop_many(usize::from(code - 0x84))?;
                self.add(Node::List(items))
            }
            b'c' => {
                let name = [line(input)?, line(input)?];
                self.global(&name[0], &name[1])
            }
            0x93 => {
                let [name, module] = [self.pop()?, self.pop()?].map(|part| match part {
                    Value::Node(index) => match &self.nodes[index as usize] {
                        Node::Text(text) => text.clone(),
                        _ => "?".into(),
                    },
                    _ => "?".into(),
                });
                self.global(&module, &name)
            }
            b'Q' => self.pop().map(|id| self.add(Node::Persistent(id)))?,
            // A call, or a new object without keywords and with them.
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop_many(if code == 0x92 { 3 } else { 2 })?;
                self.call(parts[0], parts[1])
            }
            // An object of one of Python 2's old classes.
            b'o' => {
                let arguments = self.pop_marked()?.into_iter().skip(1).collect();
                let arguments = self.add(Node::List(arguments));
                self.call(Value::Other, arguments)
            }
            b'2' => self.top()?,
            b'h' | b'j' => {
                let index = number(input, if code == b'h' { 1 } else { 4 })?;
                *self.memo.get(index as usize).ok_or_else(|| fault("refers to nothing"))?
            }
            _ => return self.rearrange(code, input).map(|()| None),
        };
        self.stack.push(value);
        Ok(None)
    }

    /// The instructions that make no value.
    fn rearrange(&mut self, code: u8, input: &mut dyn BufRead) -> io::Result<()> {
        let items = match code {
            // The protocol's version, and a frame's length.
            0x80 => return skip(input, 1).map(drop),
            0x95 => return skip(input, 8).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            b'0' => return self.pop().map(drop),
            b'b' => {
                let given = self.pop()?;
                if let Value::Node(index) = self.top()?
                    && let Node::Call { state, .. } = &mut self.nodes[index as usize]
                {
                    *state = given;
                }
                return Ok(());
            }
            b'1' => return self.pop_marked().map(drop),
            b'q' => return number(input, 1).and_then(|index| self.remember(index as usize)),
            b'r' => return number(input, 4).and_then(|index| self.remember(index as usize)),
            0x94 => return self.remember(self.memo.len()),
            b'a' => self.pop_many(1)?,
            b's' => self.pop_many(2)?,
            b'e' | b'u' | 0x90 => self.pop_marked()?,
            _ => return Err(fault(&format!("has the unknown instruction {code:#04x}"))),
        };
        if let Value::Node(index) = self.top()? {
            let node = &mut self.nodes[index as usize];
            if let Node::Call { is_keyed, .. } = node {
                *is_keyed = matches!(code, b's' | b'u');
            }
            match node {
                Node::List(held) if items.len() > MAX_RANK && !items.iter().any(Value::is_node) => {
                    held.push(Value::Skipped(items.len()))
                }
                Node::List(held) | Node::Dict(held) | Node::Call { items: held, .. } => {
                    held.extend(items)
                }
                _ => return Err(fault("adds items to what holds none")),
            }
        }
        Ok(())
    }

    fn add(&mut self, node: Node) -> Value {
        self.nodes.push(node);
        Value::Node(self.nodes.len() as u32 - 1)
    }

    fn call(&mut self, callable: Value, arguments: Value) -> Value {
        let (items, state) = (Vec::new(), Value::None);
        self.add(Node::Call { callable, arguments, items, is_keyed: false, state })
    }

    fn add_text(&mut self, text: String, node: fn(Box<str>) -> Node) -> Value {
        self.steps += text.len() as u64 / TEXT_BYTES_PER_STEP;
        self.add(node(text.into()))
    }

    fn text(&mut self, input: &mut dyn BufRead, length_bytes: usize) -> io::Result<Value> {
        let length = number(input, length_bytes)?;
        if length > LONGEST_TEXT {
            return skip(input, length);
        }
        let mut bytes = vec![0; length as usize];
        input.read_exact(&mut bytes)?;
        Ok(self.add_text(String::from_utf8_lossy(&bytes).into_owned(), Node::Text))
    }

    fn global(&mut self, module: &str, name: &str) -> Value {
        self.add_text(format!("{module}.{name}"), Node::Global)
    }

    /// Picklers number their memos in order, from 0 or from 1.
    fn remember(&mut self, index: usize) -> io::Result<()> {
        if index > self.memo.len() + 1 {
            return Err(fault("numbers its objects out of order"));
        }
        self.memo.resize(self.memo.len().max(index + 1), Value::None);
        self.memo[index] = self.top()?;
        Ok(())
    }

    fn top(&self) -> io::Result<Value> {
        self.stack.last().copied().ok_or_else(|| fault("lacks a value"))
    }

    fn pop(&mut self) -> io::Result<Value> {
        self.stack.pop().ok_or_else(|| fault("lacks a value"))
    }

    fn pop_many(&mut self, count: usize) -> io::Result<Vec<Value>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(|| fault("lacks a value"))?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_marked(&mut self) -> io::Result<Vec<Value>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_many(count.ok_or_else(|| fault("lacks a mark"))?)
    }
}
