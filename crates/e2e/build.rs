fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-changed=proto");
    Ok(tonic_prost_build::compile_fds(protox::compile(["greeter.proto"], ["proto"])?)?)
}
