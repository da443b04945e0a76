//! What a proxy must know of gRPC: its deadlines, and its form of errors.

use std::time::Duration;

use axum::body::Body;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{Failure, failure::Cause, headers::header_value};

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const CONTENT: &str = "application/grpc";
/// A timeout has at most eight digits.
const MAX_TIMEOUT: u128 = 99_999_999;
const UNIMPLEMENTED: u16 = 12;

/// The extension of a response whose headers hold a gRPC error, with the HTTP status that it counts as.
#[derive(Clone)]
pub(crate) struct Failed(pub StatusCode);

/// gRPC-Web does not count, since it needs no HTTP/2.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    let rest =
        headers.get(CONTENT_TYPE).and_then(|it| it.as_bytes().strip_prefix(CONTENT.as_bytes()));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(TIMEOUT)?.to_str().ok().filter(|text| text.len() <= 9)?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count: u64 = count.parse().ok()?;
    Some(match unit {
        "H" => Duration::from_hours(count),
        "M" => Duration::from_mins(count),
        "S" => Duration::from_secs(count),
        "m" => Duration::from_millis(count),
        "u" => Duration::from_micros(count),
        "n" => Duration::from_nanos(count),
        _ => return None,
    })
}

pub(crate) fn set_timeout(headers: &mut HeaderMap, left: Duration) {
    // Rounding up lets the router's own deadline come first, so that the status is always the same.
    let text = match left.as_millis() + 1 {
        millis @ ..=MAX_TIMEOUT => format!("{millis}m"),
        millis => format!("{}S", millis.div_ceil(1000).min(MAX_TIMEOUT)),
    };
    headers.insert(TIMEOUT, header_value(text.into()));
}

/// The statuses are those that `google.rpc.Code` gives.
pub(crate) fn failure(headers: &HeaderMap) -> Option<Failed> {
    Some(Failed(match headers.get(STATUS)?.as_bytes() {
        b"0" => return None,
        b"1" => Failure::ClientDisconnect.status(),
        b"3" | b"9" | b"11" => StatusCode::BAD_REQUEST,
        b"4" => StatusCode::GATEWAY_TIMEOUT,
        b"5" => StatusCode::NOT_FOUND,
        b"6" | b"10" => StatusCode::CONFLICT,
        b"7" => StatusCode::FORBIDDEN,
        b"8" => StatusCode::TOO_MANY_REQUESTS,
        b"12" => StatusCode::NOT_IMPLEMENTED,
        b"14" => StatusCode::SERVICE_UNAVAILABLE,
        b"16" => StatusCode::UNAUTHORIZED,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }))
}

fn code(failure: Failure) -> u16 {
    use Failure::*;
    match failure {
        ClientDisconnect => 1,
        BadRequest => 3,
        BodyTooSlow | FunctionTimeout | StreamIdle | StreamMaxDuration => 4,
        Forbidden | Suspended | RouteClosed => 7,
        BodyTooLarge | CapacityExceeded | OverLimit(_) | RateLimited(_) => 8,
        LoopDetected => 9,
        NotFound | WrongMethod | EventingDisabled => UNIMPLEMENTED,
        // Clients retry UNAVAILABLE, and the function may have run.
        FunctionError | Panic => 13,
        Overloaded | SpecializationFailed | ExecutorUnavailable | ConnectionRefused | DialError
        | EventingUnavailable | IssuerUnavailable => 14,
        Unauthorized => 16,
    }
}

fn status(code: u16, message: &str) -> HeaderMap {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let message = header_value(utf8_percent_encode(message, ESCAPED).to_string().into());
    HeaderMap::from_iter([(STATUS, code.into()), (MESSAGE, message)])
}

/// The trailers that end a stream with this failure.
pub(crate) fn trailers(failure: Failure, message: Option<&str>) -> HeaderMap {
    let phrase = failure.status().canonical_reason().unwrap_or_default();
    let cause = message.or(failure.reason()).unwrap_or(phrase);
    status(code(failure), &format!("fissile: {cause}"))
}

/// Turns a response that a gRPC client could not read into a status. Any other is left alone.
pub fn answer(response: Response<Body>) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    let status = match head.extensions.get() {
        Some(Cause(failure, message)) => trailers(*failure, message.as_deref()),
        None if is_grpc(&head.headers) || head.status != StatusCode::OK => {
            return Response::from_parts(head, body);
        }
        None => status(
            UNIMPLEMENTED,
            "fissile: the function did not answer in gRPC; it needs the annotation fissile.io/protocol: h2c",
        ),
    };
    head.status = StatusCode::OK;
    head.headers.remove(CONTENT_LENGTH);
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(CONTENT));
    head.headers.extend(status);
    Response::from_parts(head, Body::empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_read_in_every_unit_and_written_in_eight_digits() {
        let read =
            |text| timeout(&HeaderMap::from_iter([(TIMEOUT, HeaderValue::from_static(text))]));
        let millis =
            ["1H", "2M", "3S", "4m", "5000u", "6000000n"].map(|it| read(it).unwrap().as_millis());
        assert_eq!(millis, [3_600_000, 120_000, 3000, 4, 5, 6]);
        assert_eq!(["", "S", "1", "1x", "-1S", "999999999H"].map(read), [None; 6]);
        let mut headers = HeaderMap::new();
        set_timeout(&mut headers, Duration::from_hours(100));
        assert_eq!(headers[TIMEOUT], "360001S");
    }
}
