//! Authentication: tokens on the public port, and HMAC signatures on the internal port.

mod buffers;
mod login;
mod signatures;

pub use login::{Login, LoginSettings};
pub use signatures::Signatures;
