//! Ranges of addresses, and the address of a client behind trusted proxies.

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use http::{HeaderMap, header::FORWARDED};
use ipnet::IpNet;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddressRanges(Vec<IpNet>);

impl AddressRanges {
    /// Each text is an address or a CIDR range.
    pub fn parse<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let range = |text: &str| {
            let address = || text.parse().map(|it: IpAddr| it.to_canonical().into());
            let range = text.parse().or_else(|_| address());
            range.map_err(|_| format!("{text:?} is not an address or a range such as 10.0.0.0/8"))
        };
        texts.into_iter().map(|text| range(text.trim())).collect::<Result<_, _>>().map(Self)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|range| range.contains(&address))
    }

    /// The client's address, if these are the trusted proxies. Each proxy appends its own peer, so
    /// the client is the last hop that is not trusted, and it may have made up all before that.
    ///
    /// `None` if that hop has no address. The proxy's must not stand in, as it may be allowed.
    pub fn client_address(&self, peer: IpAddr, headers: &HeaderMap) -> Option<IpAddr> {
        if !self.contains(peer) {
            return Some(peer);
        }
        let has_list = headers.contains_key("x-forwarded-for");
        let lines =
            if has_list { headers.get_all("x-forwarded-for") } else { headers.get_all(FORWARDED) };
        let hops = lines.iter().rev().flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
        let mut client = peer;
        for hop in hops {
            let hop = str::from_utf8(hop).ok()?;
            client = parse_node(if has_list { hop } else { forwarded_for(hop)? })?;
            if !self.contains(client) {
                break;
            }
        }
        Some(client)
    }
}

/// A list with commas between.
impl FromStr for AddressRanges {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        Self::parse(list.split(',').filter(|text| !text.trim().is_empty()))
    }
}

fn forwarded_for(element: &str) -> Option<&str> {
    let mut pairs = element.split(';').filter_map(|pair| pair.split_once('='));
    Some(pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("for"))?.1)
}

/// Proxies differ on quotes, brackets and ports.
fn parse_node(text: &str) -> Option<IpAddr> {
    let text = text.trim().trim_matches('"');
    let address = text.parse().map(|it: SocketAddr| it.ip());
    address.or_else(|_| text.trim_matches(['[', ']']).parse()).ok().map(|it| it.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(trusted: &str, peer: &str, lines: &[&str]) -> String {
        let header = |line: &&str| {
            let (name, value) = line.split_once(": ").unwrap();
            (name.parse().unwrap(), value.parse().unwrap())
        };
        let (trusted, headers) =
            (AddressRanges::from_str(trusted).unwrap(), lines.iter().map(header).collect());
        trusted
            .client_address(peer.parse().unwrap(), &headers)
            .map_or("none".into(), |it| it.to_string())
    }

    #[test]
    fn only_a_trusted_proxy_can_name_the_client() {
        let named = ["x-forwarded-for: 1.1.1.1", "forwarded: for=1.1.1.1"];
        assert_eq!(client("", "10.0.0.1", &named), "10.0.0.1");
        assert_eq!(client("10.0.0.2", "10.0.0.1", &named), "10.0.0.1");
        for (lines, expected) in [
            (&[][..], "10.0.0.1"),
            (&["x-forwarded-for: forged, 9.9.9.9, 1.1.1.1:80, 10.2.0.1"], "1.1.1.1"),
            (&["x-forwarded-for: 9.9.9.9", "x-forwarded-for: ::ffff:1.1.1.1"], "1.1.1.1"),
            (&["x-forwarded-for: 10.3.0.1,10.2.0.1"], "10.3.0.1"),
            (&["x-forwarded-for: 1.1.1.1", "forwarded: for=9.9.9.9"], "1.1.1.1"),
            (&[r#"forwarded: for=9.9.9.9, proto=https;For="[2001:db8::1]:443""#], "2001:db8::1"),
            (&["x-forwarded-for: 1.1.1.1, unknown"], "none"),
            (&["forwarded: host=a"], "none"),
        ] {
            assert_eq!(client("10.0.0.0/8, fd00::/8,", "10.0.0.1", lines), expected, "{lines:?}");
        }
    }
}
