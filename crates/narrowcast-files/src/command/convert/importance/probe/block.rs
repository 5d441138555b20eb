//! One decoder block for every family. `model/decoder.rs` says how the families differ.

use narrowcast::backend::{BATCH, Batch};

use super::linear::Linear;
use super::names::*;
use super::operations::{Activation, Norm, Rotation, gate, softmax};
use super::tape::{Flow, Tape, Values, ZERO};
use super::{Probe, misfit};
use crate::Result;
use crate::convention::Weight;

/// An expert gets few tokens, so the tokens that are not routed to it count for this much.
const UNROUTED: f32 = 0.1;

fn join(tape: &mut Tape, a: &Flow, b: &Flow) -> Result<Flow> {
    let fits = a.values.len() == b.values.len();
    fits.then(|| tape.add(a, b)).ok_or_else(|| misfit("its layers differ in width"))
}

/// The layers whose names share a prefix.
#[derive(Clone)]
pub struct Block<'a> {
    pub probe: &'a Probe<'a>,
    pub prefix: String,
    pub number: usize,
    /// The expert whose layers these are, and what each token counts for in their importance.
    pub expert: Option<(usize, Batch)>,
}

impl<'a> Block<'a> {
    fn tensor(&self, names: &[&str], ending: &str) -> Option<&'a Weight> {
        let expert = self.expert.map_or(0, |(expert, _)| expert).to_string();
        let find = |name: &&str| {
            self.probe.subject.find(&[&self.prefix, &*name.replace('#', &expert), ending].concat())
        };
        names.iter().find_map(find)
    }

    fn has(&self, names: &[&str]) -> bool {
        self.tensor(names, ".weight").is_some()
    }

    pub fn exists(&self) -> bool {
        self.has(ATTENTION_NORM)
    }

    fn weight(&self, names: &[&str]) -> Result<&'a Weight> {
        self.tensor(names, ".weight")
            .ok_or_else(|| misfit(format!("it lacks {}{}", self.prefix, names[0])))
    }

    fn biased(&self, tape: &mut Tape<'a>, names: &[&str], x: Flow) -> Result<Flow> {
        let Some(bias) = self.tensor(names, ".bias") else { return Ok(x) };
        Ok(tape.shift(&x, &self.probe.vector(bias, |len| len == x.values.len())?))
    }

    fn linear(&self, tape: &mut Tape<'a>, names: &[&str], x: &Flow) -> Result<Flow> {
        let product = Linear::new(self.probe, self.weight(names)?, self.expert)?.apply(tape, x)?;
        self.biased(tape, names, product)
    }

    pub fn norm(&self, tape: &mut Tape<'a>, names: &[&str], x: &Flow) -> Result<Flow> {
        let settings = &self.probe.settings;
        let mut weights =
            self.probe.vector(self.weight(names)?, |len| x.values.len().is_multiple_of(len))?;
        weights.iter_mut().for_each(|weight| *weight += settings.norm_offset);
        let normal = tape.normalise(
            x,
            Norm { epsilon: settings.epsilon, centres: settings.family.is_parallel },
            weights,
        );
        self.biased(tape, names, normal)
    }

    pub fn run(&self, tape: &mut Tape<'a>, x: &Flow) -> Result<Flow> {
        let has_norms_after = self.has(AFTER_FEED);
        let rejoin = |tape: &mut Tape<'a>, stream: &Flow, mut branch: Flow, norm| {
            if has_norms_after {
                branch = self.norm(tape, norm, &branch)?;
            }
            join(tape, stream, &branch)
        };
        let mut normal = self.norm(tape, ATTENTION_NORM, x)?;
        let attended = self.attention(tape, &normal)?;
        let x = rejoin(tape, x, attended, AFTER_ATTENTION)?;
        if !self.probe.settings.family.is_parallel {
            normal = self.norm(tape, FEED_NORM, &x)?;
        }
        let fed = if self.has(ROUTER) {
            self.mixture(tape, &normal)
        } else {
            self.feed(tape, DENSE, &normal)
        }?;
        rejoin(tape, &x, fed, AFTER_FEED)
    }

    fn attention(&self, tape: &mut Tape<'a>, x: &Flow) -> Result<Flow> {
        let (settings, width) = (
            &self.probe.settings,
            Linear::new(self.probe, self.weight(ATTENTION_OUTPUT)?, None)?.columns,
        );
        let mut parts = Vec::new();
        if self.has(FUSED_QKV) {
            let fused = self.linear(tape, FUSED_QKV, x)?;
            let (len, queries) = (fused.values.len(), width.min(fused.values.len()));
            let ends = [0, queries, (queries + len) / 2, len];
            parts.extend(ends.windows(2).map(|ends| tape.part(&fused, ends[0]..ends[1])));
        } else {
            QKV.iter()
                .try_for_each(|names| self.linear(tape, names, x).map(|part| parts.push(part)))?;
        }
        let of_norm = self.tensor(QK_NORMS[0], ".weight").map(Weight::len);
        let head =
            of_norm.or(settings.head).or(settings.heads.map(|heads| width / heads)).unwrap_or(0);
        let [queries, keys, values] = [0, 1, 2].map(|part| parts[part].values.len());
        if keys == 0
            || keys != values
            || !keys.is_multiple_of(head)
            || !queries.is_multiple_of(keys)
        {
            return Err(misfit("its heads do not divide its attention layers"));
        }
        let rotation = Rotation {
            head,
            width: settings
                .rotary_width
                .unwrap_or((head as f32 * settings.rotary_share) as usize)
                .min(head),
            base: settings.rotary_base_of(self.number),
            is_interleaved: settings.is_interleaved,
        };
        for (part, norm) in parts.iter_mut().zip(QK_NORMS) {
            if self.has(norm) {
                *part = self.norm(tape, norm, part)?;
            }
            *part = tape.rotate(part, rotation);
        }
        let scale = 1.0 / settings.score_divisor.unwrap_or(head as f32).sqrt();
        let attended =
            tape.attend(self.probe.machine.isa, [&parts[0], &parts[1], &parts[2]], head, scale);
        self.linear(tape, ATTENTION_OUTPUT, &attended)
    }

    fn feed(&self, tape: &mut Tape<'a>, [gate, up, down]: Feed, x: &Flow) -> Result<Flow> {
        let (up, width) = (
            self.linear(tape, up, x)?,
            Linear::new(self.probe, self.weight(down)?, self.expert)?.columns,
        );
        let (gate, up) = match up.values.len() {
            _ if self.has(gate) => (self.linear(tape, gate, x)?, Some(up)),
            len if len == 2 * width => (tape.part(&up, 0..width), Some(tape.part(&up, width..len))),
            _ => (up, None),
        };
        if up.as_ref().is_some_and(|up| up.values.len() != gate.values.len()) {
            return Err(misfit("its layers differ in width"));
        }
        let open = tape.activate(
            &gate,
            if self.probe.settings.family.has_gelu { Activation::GELU } else { Activation::SILU },
        );
        let hidden = up.into_iter().fold(open, |open, up| tape.multiply(&open, &up));
        self.linear(tape, down, &hidden)
    }

    /// Every expert runs on every token, so that none is without data. No gradient goes through the
    /// router.
    fn mixture(&self, tape: &mut Tape<'a>, x: &Flow) -> Result<Flow> {
        let mut sum = tape.weigh(x, ZERO);
        let scores = self.linear(tape, ROUTER, x)?;
        for (expert, share) in self.route(scores.values.to_vec()).into_iter().enumerate() {
            let counts = Batch(share.0.map(|share| if share > 0.0 { 1.0 } else { UNROUTED }));
            let own = Self { expert: Some((expert, counts)), ..self.clone() };
            let fed = tape.without_memory(x, move |tape, x| own.feed(tape, EXPERT, x))?;
            let term = tape.weigh(&fed, share);
            sum = join(tape, &sum, &term)?;
        }
        if self.has(SHARED_GATE) {
            let open = gate(&self.linear(tape, SHARED_GATE, x)?.values[0]);
            let fed = self.feed(tape, SHARED_EXPERT, x)?;
            let term = tape.weigh(&fed, open);
            sum = join(tape, &sum, &term)?;
        }
        Ok(sum)
    }

    /// Each expert's share of each token.
    fn route(&self, mut scores: Values) -> Values {
        let (settings, mut shares) = (&self.probe.settings, vec![ZERO; scores.len()]);
        softmax(&mut scores);
        for token in 0..BATCH {
            let mut chosen = Vec::from_iter(scores.iter().map(|score| score.0[token]).enumerate());
            chosen.sort_by(|a, b| b.1.total_cmp(&a.1));
            chosen.truncate(settings.experts_used);
            let total =
                if settings.normalises_shares { chosen.iter().map(|it| it.1).sum() } else { 1.0 };
            chosen.into_iter().for_each(|(expert, share)| shares[expert].0[token] = share / total);
        }
        shares
    }
}
