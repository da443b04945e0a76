//! Functions that share calls by weight: those of a weighted trigger, or the versions of an alias.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use model::pick_weighted;

use crate::Function;

/// What a trigger or a name leads to.
#[derive(Clone)]
pub enum Callee {
    Function(Arc<Function>),
    Split(Arc<Split>),
}

pub struct Split {
    /// `FUNCTION:ALIAS`, if the split is an alias.
    pub alias: Option<String>,
    /// A function of weight 0 gets calls only if no other can take them.
    pub functions: Vec<(Arc<Function>, u32)>,
    /// A canary's new function, and the count of its calls.
    pub canary: Option<(Arc<Function>, Arc<CallCounts>)>,
}

#[derive(Default)]
pub struct CallCounts {
    succeeded: AtomicU64,
    failed: AtomicU64,
}

impl Callee {
    /// The function for one call, and the split that it was picked from.
    pub fn pick(&self) -> Option<(&Function, Option<&Split>)> {
        match self {
            Self::Function(function) => Some((function, None)),
            Self::Split(split) => Some((split.pick_among(|_| true)?, Some(split))),
        }
    }

    pub fn functions(&self) -> Vec<(&Function, u32)> {
        match self {
            Self::Function(function) => vec![(function, 1)],
            Self::Split(split) => {
                split.functions.iter().map(|(it, weight)| (&**it, *weight)).collect()
            }
        }
    }

    /// Whether both treat every call alike.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Function(own), Self::Function(other)) => Arc::ptr_eq(own, other),
            (Self::Split(own), Self::Split(other)) => own.identity() == other.identity(),
            _ => false,
        }
    }
}

impl Split {
    pub(crate) fn pick_among(&self, is_candidate: impl Fn(&Function) -> bool) -> Option<&Function> {
        // The usual case needs no list of its own.
        if let Some(function) = pick_weighted(&self.functions).filter(|it| is_candidate(it)) {
            return Some(function);
        }
        let all = self.functions.iter().map(|(function, weight)| (&**function, *weight));
        let candidates: Vec<_> = all.filter(|(function, _)| is_candidate(function)).collect();
        pick_weighted(&candidates).copied().or(candidates.first().map(|(function, _)| *function))
    }

    fn identity(&self) -> impl PartialEq + '_ {
        let functions = self.functions.iter().map(|(it, weight)| (Arc::as_ptr(it), *weight));
        let canary =
            self.canary.as_ref().map(|(it, counts)| (Arc::as_ptr(it), Arc::as_ptr(counts)));
        (&self.alias, functions.collect::<Vec<_>>(), canary)
    }

    pub(crate) fn count(&self, function: &Function, has_failed: bool) {
        if let Some((new, counts)) = &self.canary
            && std::ptr::eq(function, &**new)
        {
            if has_failed { &counts.failed } else { &counts.succeeded }.fetch_add(1, Relaxed);
        }
    }
}

impl CallCounts {
    /// The calls that have succeeded, and those that have failed.
    pub fn read(&self) -> (u64, u64) {
        (self.succeeded.load(Relaxed), self.failed.load(Relaxed))
    }

    pub fn reset(&self) {
        self.succeeded.store(0, Relaxed);
        self.failed.store(0, Relaxed);
    }
}
