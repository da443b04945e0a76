use std::{env, fs, path::PathBuf};

use prost::Message;

fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-changed=../../proto");
    let files =
        protox::compile(["fissile/v1/status.proto", "fissile/v1/slots.proto"], ["../../proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    Ok(tonic_prost_build::configure().compile_fds(files)?)
}
