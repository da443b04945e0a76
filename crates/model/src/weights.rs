//! The choice among a trigger's weighted functions.

/// Picks at random, by weight. A choice whose weight is 0 is never picked.
pub fn pick_weighted<T>(choices: &[(T, u32)]) -> Option<&T> {
    let total: u64 = choices.iter().map(|(_, weight)| u64::from(*weight)).sum();
    let mut left = fastrand::u64(..total.max(1));
    let drawn = choices
        .iter()
        .find(|(_, weight)| left.checked_sub((*weight).into()).map(|rest| left = rest).is_none());
    drawn.map(|(choice, _)| choice)
}
