//! `invoke` and `publish`. They, `invocation` and `dlq` need rights in one namespace only.

pub mod client;
pub mod dlq;
pub mod invocation;

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, ensure};
use http::{HeaderName, HeaderValue, Method, Request, header::CONTENT_TYPE, request::Builder};
use http_body_util::BodyExt;
use model::events::{DEDUP_KEY, DELAY, INVOKE_MODE};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::json;

use self::client::{TenantApi, read_json, segment};
use crate::{
    Outcome,
    cluster::Cluster,
    output::{self, Format},
};

#[derive(clap::Args)]
struct Content {
    /// The body. `@FILE` reads a file, and `@-` standard input.
    #[arg(short, long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    data: String,
    /// A header, as `Name: value`. A body that is JSON is `application/json` by default.
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = parse_header)]
    headers: Vec<(HeaderName, HeaderValue)>,
}

#[derive(clap::Args)]
pub struct InvokeArgs {
    /// The Function's name. It needs no trigger.
    function: String,
    #[command(flatten)]
    content: Content,
    /// The HTTP method.
    #[arg(short = 'X', long, default_value = "POST", value_parser = |text: &str| text.to_ascii_uppercase().parse::<Method>())]
    method: Method,
    /// The path and query that the function sees.
    #[arg(long, default_value = "/")]
    path: String,
    /// Store the call and print its id, instead of waiting for the function.
    #[arg(long = "async")]
    is_async: bool,
    /// Run the call no sooner than this, such as 90s or 1h30m.
    #[arg(long, requires = "is_async")]
    delay: Option<String>,
    /// While a call with this key is pending, store nothing, and print that call's id.
    #[arg(long, requires = "is_async", value_name = "KEY")]
    dedup_key: Option<String>,
}

#[derive(clap::Args)]
pub struct PublishArgs {
    /// The topic's name.
    topic: String,
    #[command(flatten)]
    content: Content,
}

pub fn parse_header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("write it as `Name: value`")?;
    Ok((name.trim().parse()?, HeaderValue::from_bytes(value.trim().as_bytes())?))
}

impl Content {
    fn into_request(self, method: Method) -> anyhow::Result<(Builder, Vec<u8>)> {
        let mut body = Vec::new();
        match self.data.strip_prefix('@') {
            Some("-") => {
                _ = io::stdin().read_to_end(&mut body).context("cannot read standard input")?
            }
            Some(file) => {
                body = std::fs::read(file).with_context(|| format!("cannot read {file}"))?
            }
            None => body = self.data.into(),
        }
        Ok(request(method, self.headers, body))
    }
}

/// A body that is JSON gets that content type, unless the headers have one.
pub fn request(
    method: Method,
    headers: Vec<(HeaderName, HeaderValue)>,
    mut body: Vec<u8>,
) -> (Builder, Vec<u8>) {
    let has_type = headers.iter().any(|(name, _)| name == CONTENT_TYPE);
    let mut request = Request::builder().method(method);
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    if !has_type && serde_json::from_slice::<serde::de::IgnoredAny>(json).is_ok() {
        body = json.to_vec();
        request = request.header(CONTENT_TYPE, "application/json");
    }
    (headers.into_iter().fold(request, |it, (name, value)| it.header(name, value)), body)
}

/// Where the tenant API calls a function, which then sees `path`. What a URL cannot hold is escaped.
pub fn function_target(function: &str, path: &str) -> anyhow::Result<String> {
    const ESCAPED: &AsciiSet =
        &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');
    let path = path.strip_prefix('/').unwrap_or(path);
    let before_query = path.split('?').next().unwrap_or_default();
    let is_hex = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    ensure!(before_query.split('%').skip(1).all(is_hex), "write a % in the path as %25");
    // The API server's proxy would resolve it, and so reach another function.
    let decoded = percent_decode_str(before_query).decode_utf8_lossy();
    ensure!(decoded.split('/').all(|it| it != ".."), "the path may have no segment `..`");
    Ok(format!("/functions/{}/{}", segment(function), utf8_percent_encode(path, ESCAPED)))
}

pub async fn invoke(
    cluster: &Cluster,
    args: InvokeArgs,
    format: Format,
) -> anyhow::Result<Outcome> {
    let (mut request, body) = args.content.into_request(args.method)?;
    let mode = args.is_async.then(|| "async".to_owned());
    for (name, value) in [(INVOKE_MODE, mode), (DELAY, args.delay), (DEDUP_KEY, args.dedup_key)] {
        if let Some(value) = value {
            request = request.header(name, value.as_bytes());
        }
    }
    let target = function_target(&args.function, &args.path).context("--path")?;
    let response = TenantApi::to_edit(cluster).await?.send(request, &target, body).await?;
    if args.is_async {
        let accepted = read_json(response).await?;
        return output::print_answer(&accepted, output::text(&accepted["invocationId"]), format);
    }
    let (status, mut body) = (response.status(), response.into_body());
    if format == Format::Json {
        let body = body.collect().await?.to_bytes();
        output::print_json(
            &json!({ "status": status.as_u16(), "body": String::from_utf8_lossy(&body) }),
        )?;
    } else {
        let (mut stdout, mut ends_line) = (io::stdout(), true);
        while let Some(frame) = body.frame().await {
            let Ok(chunk) = frame.context("the response broke off")?.into_data() else { continue };
            match stdout.is_terminal() {
                true => stdout.write_all(
                    output::printable_lines(&String::from_utf8_lossy(&chunk)).as_bytes(),
                )?,
                false => stdout.write_all(&chunk)?,
            }
            stdout.flush()?;
            ends_line = chunk.ends_with(b"\n");
        }
        if stdout.is_terminal() && !ends_line {
            output::print("")?;
        }
    }
    if status.as_u16() < 400 {
        return Ok(Outcome::Success);
    }
    eprintln!("The function answered {status}.");
    Ok(Outcome::Fault)
}

pub async fn publish(
    cluster: &Cluster,
    args: PublishArgs,
    format: Format,
) -> anyhow::Result<Outcome> {
    fission_api::validate_topic("topic", &args.topic)?;
    let (request, body) = args.content.into_request(Method::POST)?;
    let api = TenantApi::to_edit(cluster).await?;
    let accepted =
        read_json(api.send(request, &format!("/topics/{}", args.topic), body).await?).await?;
    let ids: Vec<_> = output::items(&accepted["invocationIds"]).iter().map(output::text).collect();
    if ids.is_empty() {
        eprintln!(
            "No MessageQueueTrigger reads the topic {}, so the event was not kept.",
            args.topic
        );
        if format == Format::Json {
            output::print_json(&accepted)?;
        }
        return Ok(Outcome::Fault);
    }
    output::print_answer(&accepted, &ids.join("\n"), format)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_is_escaped_once_and_stays_below_its_function() {
        let target = |path| super::function_target("f", path).ok();
        assert_eq!(target("/å b%2F?q=../#%").unwrap(), "/functions/f/%C3%A5%20b%2F?q=../%23%");
        assert_eq!(
            ["/../g", "a/%2e%2E/g", "..%2Fg", "/%zz", "/a%"].map(target),
            [const { None }; 5]
        );
    }
}
