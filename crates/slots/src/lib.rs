//! The slot protocol between routers and the executor, as pure state machines.
