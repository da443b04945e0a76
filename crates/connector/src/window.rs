//! How many messages the connector may hold. As in TCP, a refusal halves that number, and each
//! response raises it.

use std::sync::Arc;

use tokio::sync::watch;

/// No more is read while the held messages have this many bytes.
const MAX_HELD_BYTES: usize = 64 << 20;

pub struct Window {
    max: usize,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    limit: usize,
    messages: usize,
    bytes: usize,
}

/// One message's place in the window.
pub struct Permit {
    window: Arc<Window>,
    bytes: usize,
}

impl State {
    fn room(&self) -> usize {
        if self.bytes < MAX_HELD_BYTES { self.limit.saturating_sub(self.messages) } else { 0 }
    }
}

impl Window {
    pub fn new(max: usize) -> Arc<Self> {
        Arc::new(Self { max, state: watch::Sender::new(State { limit: max, ..State::default() }) })
    }

    /// Waits until at least one more message may be read, and says how many.
    pub async fn room(&self) -> usize {
        self.state.subscribe().wait_for(|state| state.room() > 0).await.map_or(1, |it| it.room())
    }

    pub fn hold(self: &Arc<Self>, bytes: usize) -> Permit {
        self.state.send_modify(|state| {
            state.messages += 1;
            state.bytes += bytes;
        });
        Permit { window: self.clone(), bytes }
    }

    pub fn grow(&self) {
        self.state.send_modify(|state| state.limit = self.max.min(state.limit + 1));
    }

    pub fn shrink(&self) {
        self.state
            .send_modify(|state| state.limit = state.limit.min(state.messages).div_ceil(2).max(1));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.window.state.send_modify(|state| {
            state.messages -= 1;
            state.bytes -= self.bytes;
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn refusals_and_large_messages_stop_the_reading_and_responses_resume_it() {
        let window = Window::new(10);
        let room = || window.room().now_or_never();
        let held: Vec<_> = (0..8).map(|_| window.hold(1)).collect();
        assert_eq!(room(), Some(2));
        window.shrink();
        assert_eq!(room(), None);
        drop(held);
        assert_eq!(room(), Some(4));
        (0..99).for_each(|_| window.grow());
        assert_eq!(room(), Some(10));
        let _large = window.hold(MAX_HELD_BYTES);
        assert_eq!(room(), None);
    }
}
