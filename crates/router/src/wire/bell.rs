//! A waker that passes a wake-up on only to a task that sleeps.
//!
//! hyper's connection and its handles wake each other through channels. Since one task polls them
//! all, each such wake-up would send that task through the scheduler once more, for nothing.

use std::{
    sync::Arc,
    task::{Wake, Waker},
};

use parking_lot::Mutex;

enum State {
    Rung,
    Silent,
    AwaitedBy(Waker),
}

pub(super) struct Bell(Mutex<State>);

impl Bell {
    pub fn rung() -> Self {
        Self(Mutex::new(State::Rung))
    }

    /// Whether it has rung since the last time.
    pub fn answer(&self) -> bool {
        matches!(std::mem::replace(&mut *self.0.lock(), State::Silent), State::Rung)
    }

    /// Has the next ring wake `task`. False if it has rung already.
    pub fn wait(&self, task: &Waker) -> bool {
        let mut state = self.0.lock();
        let is_silent = !matches!(*state, State::Rung);
        if is_silent {
            *state = State::AwaitedBy(task.clone());
        }
        is_silent
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let before = std::mem::replace(&mut *self.0.lock(), State::Rung);
        if let State::AwaitedBy(task) = before {
            task.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_is_never_lost_and_wakes_only_a_task_that_waits() {
        let [bell, task] = [(); 2].map(|()| Arc::new(Bell::rung()));
        assert!(bell.answer() && task.answer() && !bell.answer());

        bell.wake_by_ref();
        assert!(!bell.wait(&task.clone().into()) && bell.answer() && !task.answer());

        assert!(bell.wait(&task.clone().into()));
        bell.wake_by_ref();
        assert!(task.answer() && bell.answer());
    }
}
