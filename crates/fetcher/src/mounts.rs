//! Writes Secrets and ConfigMaps as `<volume>/<namespace>/<name>/<key>`, or under their `mountPath`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;

use fetcher_api::{ConfigId, Failure, Reason};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::{self, Api, Kind};
use crate::disk;

const PARALLEL_READS: usize = 4;
/// Files are executable as they are under Fission, since a ConfigMap may hold a script.
const MODE: u32 = 0o755;
/// A temporary file name that no Secret or ConfigMap can have.
const TEMP_NAME: &str = ".draft";

type Files = BTreeMap<String, Vec<u8>>;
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

#[derive(Deserialize)]
struct Versioned<M> {
    metadata: Metadata,
    #[serde(flatten)]
    content: M,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
}

pub(crate) async fn fetch<M: Mounted>(
    api: &Api,
    wanted: &[ConfigId],
    volume: &Path,
) -> Result<(), Failure> {
    let distinct: BTreeSet<ConfigId> = wanted.iter().cloned().collect();
    stream::iter(distinct)
        .map(Ok)
        .try_for_each_concurrent(PARALLEL_READS, |config| async move {
            let ConfigId { name, resource_version, mount_path } = config;
            let found: Versioned<M> = api.get(&M::KIND, &name).await?;
            if found.metadata.resource_version != resource_version {
                let message = format!("{} {name} is at another version now", M::KIND.name);
                return Err(Failure::new(Reason::ConfigChanged, message));
            }
            let (volume, files) = (volume.to_owned(), found.content.into_files());
            let path = if mount_path.is_empty() {
                format!("{}/{name}", api.namespace())
            } else {
                mount_path
            };
            disk::blocking(move || {
                write(&volume, &path, &files)
                    .map_err(|error| disk::write_failed(&volume.join(&path), &error))
            })
            .await
        })
        .await
}

/// In a shared pod another function may be reading these files, so each is replaced atomically.
fn write(volume: &Path, path: &str, files: &Files) -> io::Result<()> {
    static ONE_WRITER: Mutex<()> = Mutex::new(());
    let _writing = ONE_WRITER.lock();
    let (mut folder, temp) = (volume.to_owned(), volume.join(TEMP_NAME));
    for name in path.split('/') {
        if !disk::is_plain_name(name) {
            return Err(io::Error::other(format!("{name:?} is not a folder's name")));
        }
        folder.push(name);
        disk::ensure_dir(&folder, MODE)?;
    }
    for (key, content) in files {
        if !disk::is_plain_name(key) {
            return Err(io::Error::other(format!("the key {key:?} is not a file name")));
        }
        disk::create_file(&temp, MODE)?.write_all(content)?;
        fs::rename(&temp, folder.join(key))?;
    }
    for entry in fs::read_dir(&folder)? {
        let entry = entry?;
        if !files.contains_key(&*entry.file_name().to_string_lossy()) {
            disk::remove(&entry.path())?;
        }
    }
    Ok(())
}
