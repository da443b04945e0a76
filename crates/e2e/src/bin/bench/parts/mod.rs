pub mod brokers;
pub mod calls;
pub mod cold;
pub mod defaults;
pub mod events;
pub mod portable;
mod restarts;
pub mod scheduler;
pub mod tenants;
