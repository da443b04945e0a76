//! Sizes, as Kubernetes writes them.

const UNITS: [(&str, u64); 11] = [
    ("", 1),
    ("k", 1_000),
    ("M", 1_000_000),
    ("G", 1_000_000_000),
    ("T", 1_000_000_000_000),
    ("P", 1_000_000_000_000_000),
    ("Ki", 1 << 10),
    ("Mi", 1 << 20),
    ("Gi", 1 << 30),
    ("Ti", 1 << 40),
    ("Pi", 1 << 50),
];

/// Reads a size such as `512`, `500Mi` or `1.5Gi`.
pub fn bytes(text: &str) -> Option<u64> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let (_, unit) = UNITS.iter().find(|(name, _)| *name == unit.trim_start())?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let scaled: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (scaled.checked_mul((*unit).into())? / scale).try_into().ok()
}

/// Reads a size that the API server has stored, which may also be `1288490188800m` or `129e6`.
pub fn stored_bytes(text: &str) -> Option<u64> {
    match text.strip_suffix('m') {
        Some(thousandths) => Some(bytes(thousandths)? / 1000),
        None => bytes(text).or_else(|| Some(text.parse::<f64>().ok()? as u64)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_that_the_api_server_stores_is_read() {
        let sizes = ["16Mi", "1288490188800m", "129e6", "1k", "much"].map(stored_bytes);
        assert_eq!(
            sizes,
            [Some(16 << 20), Some(1_288_490_188), Some(129_000_000), Some(1000), None]
        );
    }
}
