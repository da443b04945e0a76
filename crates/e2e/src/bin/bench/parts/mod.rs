pub mod calls;
pub mod cold;
pub mod portable;
mod restarts;
pub mod tenants;
