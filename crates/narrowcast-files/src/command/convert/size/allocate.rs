//! Spends a number of bytes where they remove the most error.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// One way to store an item.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub bytes: u64,
    pub cost: f64,
}

/// The position of each item's smallest offer, and of the best among several such.
pub fn smallest(items: &[Vec<Offer>]) -> Vec<usize> {
    let least = |offers: &Vec<Offer>| {
        let order = |a: &Offer, b: &Offer| a.bytes.cmp(&b.bytes).then(a.cost.total_cmp(&b.cost));
        (0..offers.len())
            .min_by(|&a, &b| order(&offers[a], &offers[b]))
            .expect("an item has an offer")
    };
    items.iter().map(least).collect()
}

/// An offer for each item, such that they take at most `spare` bytes more than the smallest do. Each
/// step takes the change that gains the most for each byte, among those that still fit.
pub fn allocate(items: &[Vec<Offer>], mut spare: u64) -> Vec<usize> {
    let mut chosen = smallest(items);
    let best_change = |item: usize, from: usize, spare: u64| {
        let own = items[item][from];
        let changes = items[item].iter().enumerate().filter_map(|(to, offer)| {
            let more =
                offer.bytes.checked_sub(own.bytes).filter(|more| (1..=spare).contains(more))?;
            let gain = (own.cost - offer.cost) / more as f64;
            // The bits of floats that are not negative have the floats' order.
            (gain >= 0.0).then_some((gain.to_bits(), Reverse(item), Reverse(more), to))
        });
        changes.max()
    };
    let mut changes = BinaryHeap::from_iter(
        (0..items.len()).filter_map(|item| best_change(item, chosen[item], spare)),
    );
    while let Some((_, Reverse(item), Reverse(more), to)) = changes.pop() {
        if more <= spare {
            (spare, chosen[item]) = (spare - more, to);
        }
        changes.extend(best_change(item, chosen[item], spare));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_go_where_errors_cost_most_and_never_run_over() {
        let item =
            |size: u64, weight: f64| {
                Vec::from_iter([4, 2, 8, 3].map(|bits| Offer {
                    bytes: size * bits,
                    cost: weight / 4f64.powi(bits as i32),
                }))
            };
        let items = [item(10, 1.0), item(10, 100.0), item(1, 0.001)];
        let bytes = |chosen: &[usize]| {
            items.iter().zip(chosen).map(|(offers, &at)| offers[at].bytes).collect::<Vec<_>>()
        };
        assert_eq!(bytes(&allocate(&items, 0)), [20, 20, 2]);
        assert_eq!(bytes(&allocate(&items, 22)), [20, 40, 4]);
        assert_eq!(bytes(&allocate(&items, 1000)), [80, 80, 8]);
        assert!(
            (0..130).all(|spare| bytes(&allocate(&items, spare)).iter().sum::<u64>() <= 42 + spare)
        );
    }
}
