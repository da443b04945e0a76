//! The form in which hosts are compared.

use std::borrow::Cow;

/// A host in lower case, without its port, a trailing dot or the brackets of an IPv6 address.
pub fn normalize_host(host: &str) -> Cow<'_, str> {
    let name = match host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, _port)) => address,
        None => match host.split_once(':') {
            // With a second colon it is an IPv6 address without brackets, which has no port.
            Some((name, port)) if !port.contains(':') => name,
            _ => host,
        },
    };
    let name = name.strip_suffix('.').unwrap_or(name);
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        Cow::Owned(name.to_ascii_lowercase())
    } else {
        Cow::Borrowed(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_port_and_trailing_dot_do_not_count() {
        for host in ["a.test", "A.Test", "a.test:80", "a.test.", "A.test.:8888", "a.test:"] {
            assert_eq!(normalize_host(host), "a.test");
        }
        for host in ["[fd00::a]", "[FD00::A]:80", "fd00::a"] {
            assert_eq!(normalize_host(host), "fd00::a");
        }
    }
}
