//! Whether a function's code has loaded. It is stored as a condition, which Fission's CRDs keep.

use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadState {
    /// A pod is to load the code now.
    Pending,
    /// The code is loaded when the function is called.
    Deferred,
    Loaded,
    /// Every attempt so far has failed.
    Failed,
}

impl LoadState {
    const ALL: [Self; 4] = [Self::Pending, Self::Deferred, Self::Loaded, Self::Failed];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Deferred => "Deferred",
            Self::Loaded => "Loaded",
            Self::Failed => "Failed",
        }
    }

    /// Once code has loaded, a failure says something about the cluster and nothing about the code.
    pub fn after(self, has_loaded: bool) -> Self {
        if has_loaded || self == Self::Loaded { Self::Loaded } else { Self::Failed }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoadRecord {
    /// The digest of the current code. It is empty while the function has none.
    pub code: Arc<str>,
    pub state: LoadState,
    /// The digest of the last code that loaded.
    pub loaded: Option<Arc<str>>,
}

impl LoadRecord {
    /// The record that follows `last` for a function that has this code now. `defers` says that
    /// untried code is to wait for a call.
    pub fn next(last: Option<&Self>, code: Arc<str>, defers: bool) -> Self {
        let loaded = last.and_then(|last| last.loaded.clone());
        let state = match last.filter(|last| last.code == code).map(|last| last.state) {
            _ if loaded.as_ref() == Some(&code) => LoadState::Loaded,
            None | Some(LoadState::Pending) if defers => LoadState::Deferred,
            state => state.unwrap_or(LoadState::Pending),
        };
        Self { code, state, loaded }
    }

    /// The record after an attempt to load its code.
    pub fn after(self, has_loaded: bool) -> Self {
        let loaded = if has_loaded { Some(self.code.clone()) } else { self.loaded };
        Self { state: self.state.after(has_loaded), loaded, ..self }
    }

    /// The code to run for as long as the current code has not loaded.
    pub fn fallback(&self) -> Option<&Arc<str>> {
        self.loaded.as_ref().filter(|loaded| **loaded != self.code)
    }

    /// The code for a Deployment's template, if not the current code. While a pod `serves`, the
    /// template has the current code, so that the rolling update goes on trying it.
    pub fn fallback_for_deployment(&self, serves: bool) -> Option<&Arc<str>> {
        self.fallback().filter(|_| self.state == LoadState::Failed && !serves)
    }

    /// The condition's message. Its reason is the state.
    pub fn message(&self) -> String {
        format!("code={} loaded={}", self.code, self.loaded.as_deref().unwrap_or_default())
    }

    pub fn parse(reason: &str, message: &str) -> Option<Self> {
        let (code, loaded) = message.strip_prefix("code=")?.split_once(" loaded=")?;
        Some(Self {
            code: code.into(),
            state: LoadState::ALL.into_iter().find(|state| state.as_str() == reason)?,
            loaded: (!loaded.is_empty()).then(|| loaded.into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{LoadState::*, *};

    fn next(last: &LoadRecord, code: &str) -> LoadRecord {
        LoadRecord::next(Some(last), code.into(), false)
    }

    #[test]
    fn the_last_code_that_loaded_is_the_fallback_until_newer_code_has() {
        let first = LoadRecord::next(None, "a".into(), false).after(true);
        assert_eq!((first.state, first.fallback()), (Loaded, None));
        let second = next(&first, "b").after(false);
        let third = next(&second, "c");
        assert_eq!((second.state, third.state), (Failed, Pending));
        assert_eq!([second.fallback(), third.fallback()], [Some(&first.code); 2]);
        assert_eq!(next(&third, "a"), first);
        assert_eq!(third.after(true).after(false).fallback(), None);
    }

    #[test]
    fn deferred_code_stays_deferred_until_it_is_tried_or_changed() {
        let deferred = LoadRecord::next(None, "a".into(), true);
        assert_eq!([next(&deferred, "a").state, next(&deferred, "b").state], [Deferred, Pending]);
        let failed = deferred.after(false);
        assert_eq!(LoadRecord::next(Some(&failed), "a".into(), true).state, Failed);
    }

    #[test]
    fn a_stored_record_reads_the_same() {
        let pending = LoadRecord::next(None, "".into(), false);
        assert_eq!(next(&pending, "a").after(true).message(), "code=a loaded=a");
        for record in [next(&pending, "a").after(true), pending] {
            assert_eq!(LoadRecord::parse(record.state.as_str(), &record.message()), Some(record));
        }
        assert_eq!(LoadRecord::parse("Loaded", "anything else"), None);
    }
}
