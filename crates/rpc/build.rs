use std::{env, fs, path::PathBuf};

use prost::Message;

fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-changed=../../proto");
    let names = ["events", "logs", "routes", "slots", "status", "usage"]
        .map(|name| format!("fissile/v1/{name}.proto"));
    let files = protox::compile(names, ["../../proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    let bodies = tonic_prost_build::configure().bytes(".fissile.v1.HttpRequest.body");
    let mut builder = bodies.bytes(".fissile.v1.DeliveryResult.body");
    // The tenant API sends these as JSON.
    let json = r#"#[derive(serde::Serialize, serde::Deserialize)] #[serde(default, rename_all = "camelCase")]"#;
    for message in ["Explanation", "Match", "CallStats", "FunctionStats"] {
        builder = builder.message_attribute(format!(".fissile.v1.{message}"), json);
    }
    Ok(builder.compile_fds(files)?)
}
