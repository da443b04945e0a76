//! Writes Secrets and ConfigMaps as `<volume>/<namespace>/<name>/<key>`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::ByteString;
use loading::Failure;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::{self, Api, Kind};
use crate::disk;

const PARALLEL_READS: usize = 4;
/// Files are executable as they are under Fission, since a ConfigMap may hold a script.
const MODE: u32 = 0o755;

type Files = Vec<(String, Vec<u8>)>;
/// An empty value can arrive as `null`.
type Binary = BTreeMap<String, Option<ByteString>>;

pub(crate) trait Mounted: DeserializeOwned {
    const KIND: Kind;

    fn into_files(self) -> Files;
}

#[derive(Deserialize)]
pub(crate) struct Secret {
    #[serde(default)]
    data: Binary,
}

#[derive(Deserialize)]
pub(crate) struct ConfigMap {
    #[serde(default)]
    data: BTreeMap<String, String>,
    #[serde(default, rename = "binaryData")]
    binary_data: Binary,
}

fn binary_files(values: Binary) -> impl Iterator<Item = (String, Vec<u8>)> {
    values.into_iter().map(|(key, value)| (key, value.unwrap_or_default().0))
}

impl Mounted for Secret {
    const KIND: Kind = api::SECRET;

    fn into_files(self) -> Files {
        binary_files(self.data).collect()
    }
}

impl Mounted for ConfigMap {
    const KIND: Kind = api::CONFIG_MAP;

    fn into_files(self) -> Files {
        let texts = self.data.into_iter().map(|(key, text)| (key, text.into_bytes()));
        texts.chain(binary_files(self.binary_data)).collect()
    }
}

pub(crate) async fn fetch<M: Mounted>(
    api: &Api,
    names: &[String],
    volume: &Path,
) -> Result<(), Failure> {
    let distinct: BTreeSet<String> = names.iter().cloned().collect();
    stream::iter(distinct)
        .map(Ok)
        .try_for_each_concurrent(PARALLEL_READS, |name| async move {
            let files = api.get::<M>(&M::KIND, &name).await?.into_files();
            let parent = volume.join(api.namespace());
            disk::blocking(move || {
                write(&parent, &name, files)
                    .map_err(|error| disk::write_failed(&parent.join(&name), &error))
            })
            .await
        })
        .await
}

fn write(parent: &Path, name: &str, files: Files) -> io::Result<()> {
    let folder = parent.join(name);
    disk::ensure_dir(parent, MODE)?;
    disk::ensure_dir(&folder, MODE)?;
    for (key, content) in files {
        if !disk::is_plain_name(&key) {
            return Err(io::Error::other(format!("the key {key:?} is not a file name")));
        }
        disk::create_file(&folder.join(key), MODE)?.write_all(&content)?;
    }
    Ok(())
}
