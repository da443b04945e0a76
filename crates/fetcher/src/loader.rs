//! The steps of a load, in order.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fission_api::{Archive, Content, EnvironmentSpec, Package};
use loading::{Failure, Load, PackageId, Reason};
use tokio::time::{Instant, timeout_at};

use crate::api::{self, Api};
use crate::client::Trust;
use crate::disk::{self, write_failed};
use crate::download::download;
use crate::{Settings, archive, mounts, runtime};

const MAX_TIME_LIMIT: Duration = Duration::from_secs(3600);
/// In the code volume, which outlives a restart of this container.
const ACCEPTED_MARKER: &str = ".fissile-accepted";
/// In the code volume too, so that the last step is a rename.
const FETCHED_ARCHIVE: &str = ".fissile-archive";

pub(crate) struct Loader {
    settings: Settings,
    /// The runtime can delete the marker, but not this.
    accepted: AtomicBool,
}

impl Loader {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, accepted: AtomicBool::new(false) }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) async fn load(&self, load: &Load) -> Result<(), Failure> {
        check_names(load)?;
        self.accept_once()?;
        let time_limit = load.time_limit.min(MAX_TIME_LIMIT);
        let deadline = Instant::now() + time_limit;
        let environment =
            EnvironmentSpec { version: load.environment_version.into(), ..Default::default() };
        let code_path = self.settings.code_dir.join(environment.code_name(&load.function.uid));

        timeout_at(deadline, self.fetch_all(load, &code_path)).await.map_err(|_| {
            let message = format!("the function's files were not in place within {time_limit:?}");
            Failure::new(Reason::TimedOut, message)
        })??;
        runtime::specialize(self.settings.runtime, load, &code_path, deadline).await
    }

    /// A failed load counts too: it may have left another function's Secrets behind.
    fn accept_once(&self) -> Result<(), Failure> {
        let refusal = || Failure::new(Reason::AlreadyLoaded, "this pod has had its one load");
        if self.accepted.swap(true, Ordering::Relaxed) {
            return Err(refusal());
        }
        let marker = self.settings.code_dir.join(ACCEPTED_MARKER);
        match File::create_new(&marker) {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(refusal()),
            Err(error) => Err(write_failed(&marker, &error)),
        }
    }

    async fn fetch_all(&self, load: &Load, code_path: &Path) -> Result<(), Failure> {
        let api = Api::new(&self.settings, &load.function.namespace)?;
        tokio::try_join!(
            self.fetch_code(&api, load, code_path),
            mounts::fetch::<mounts::Secret>(&api, &load.secrets, &self.settings.secrets_dir),
            mounts::fetch::<mounts::ConfigMap>(&api, &load.config_maps, &self.settings.configs_dir),
        )?;
        Ok(())
    }

    async fn fetch_code(&self, api: &Api, load: &Load, code_path: &Path) -> Result<(), Failure> {
        let package = api.get(&api::PACKAGE, &load.package.name).await?;
        let archive = expected_archive(package, &load.package)?;
        let fetched = self.settings.code_dir.join(FETCHED_ARCHIVE);
        match archive.content() {
            Some(Content::Literal(bytes)) => tokio::fs::write(&fetched, bytes)
                .await
                .map_err(|error| write_failed(&fetched, &error))?,
            Some(Content::Url(url)) => download(url, &Trust::System, &fetched).await?,
            Some(Content::Oci(_)) => {
                let message = "oci archives are not supported; use a literal or a url";
                return Err(Failure::new(Reason::NotSupported, message));
            }
            None => {
                let message = format!("Package {} has no deployment archive", load.package.name);
                return Err(Failure::new(Reason::InvalidArchive, message));
            }
        }
        let (code_path, keep_archive) = (code_path.to_owned(), load.keep_archive);
        disk::blocking(move || {
            archive::verify(&fetched, &archive.checksum.sum)?;
            archive::install(&fetched, &code_path, keep_archive)
        })
        .await
    }
}

/// These go into API paths and file paths.
fn check_names(load: &Load) -> Result<(), Failure> {
    let mut names = [&load.function.namespace, &load.package.name]
        .into_iter()
        .chain(&load.secrets)
        .chain(&load.config_maps);
    match names.find(|name| !disk::is_plain_name(name)) {
        Some(name) => Err(Failure::new(Reason::InvalidRequest, format!("{name:?} is not a name"))),
        None => Ok(()),
    }
}

fn expected_archive(package: Package, expected: &PackageId) -> Result<Archive, Failure> {
    let changed = |how: &str| {
        Failure::new(Reason::PackageChanged, format!("Package {} {how}", expected.name))
    };
    if package.metadata.uid.as_ref() != Some(&expected.uid) {
        return Err(changed("was replaced"));
    }
    let spec = package.spec.map_err(|invalid| changed(&format!("is now invalid: {invalid}")))?;
    if spec.deployment.digest() != expected.digest {
        return Err(changed("has another deployment archive now"));
    }
    Ok(spec.deployment)
}
