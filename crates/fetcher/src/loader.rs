//! The steps of a load, in order.

use std::path::Path;
use std::time::Duration;

use fetcher_api::{Failure, Load, Reason};
use fission_api::EnvironmentSpec;
use tokio::time::{Instant, timeout_at};

use crate::admission::{Admission, LoadPermit};
use crate::api::Api;
use crate::{Settings, archive, disk, mounts, oci, package, runtime};

const MAX_TIME_LIMIT: Duration = Duration::from_secs(3600);

pub(crate) struct Loader {
    settings: Settings,
    admission: Admission,
}

impl Loader {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { admission: Admission::new(settings.code_dir.clone()), settings }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn has_loaded(&self) -> bool {
        self.admission.has_loaded()
    }

    /// Returns the time that it took to put the files in place.
    pub(crate) async fn load(&self, load: &Load) -> Result<Duration, Failure> {
        check_names(load)?;
        let time_limit = load.time_limit.min(MAX_TIME_LIMIT);
        let began = Instant::now();
        let deadline = began + time_limit;
        let environment =
            EnvironmentSpec { version: load.environment_version.into(), ..Default::default() };
        let uid = &load.function.uid;
        let shared = load.shared && load.environment_version > 1;
        let code_name: &str = if shared { uid } else { environment.code_name(uid) };
        let code_path = self.settings.code_dir.join(code_name);

        let fetching = async {
            let permit = self.admission.admit(uid, shared).await?;
            self.fetch_all(load, &code_path, &permit).await.map(|()| permit)
        };
        let permit = timeout_at(deadline, fetching).await.map_err(|_| {
            let message = format!("the function's files were not in place within {time_limit:?}");
            Failure::new(Reason::TimedOut, message)
        })??;
        let fetch_time = began.elapsed();
        runtime::specialize(self.settings.runtime, load, &code_path, deadline).await?;
        self.admission.record_success(&permit);
        Ok(fetch_time)
    }

    async fn fetch_all(
        &self,
        load: &Load,
        code_path: &Path,
        permit: &LoadPermit,
    ) -> Result<(), Failure> {
        let mounts = async {
            if load.secrets.is_empty() && load.config_maps.is_empty() {
                return Ok(((), ()));
            }
            let (api, Settings { secrets_dir, configs_dir, .. }) =
                (self.api(load)?, &self.settings);
            tokio::try_join!(
                mounts::fetch::<mounts::Secret>(&api, &load.secrets, secrets_dir),
                mounts::fetch::<mounts::ConfigMap>(&api, &load.config_maps, configs_dir),
            )
        };
        tokio::try_join!(self.fetch_code(load, code_path, permit), mounts).map(drop)
    }

    fn api(&self, load: &Load) -> Result<Api, Failure> {
        Api::new(&self.settings.access, &load.function.namespace)
    }

    async fn fetch_code(
        &self,
        load: &Load,
        code_path: &Path,
        permit: &LoadPermit,
    ) -> Result<(), Failure> {
        // In the code volume, so that the last step is a rename.
        let fetched =
            self.settings.code_dir.join(format!(".fissile-{}.archive", load.function.uid));
        let storage = self.settings.access.storage.as_ref();
        let (code_path, permit) = (code_path.to_owned(), permit.clone());
        let sum = match &load.archive {
            Some(archive) => package::fetch_inline(archive, storage, &fetched).await?,
            None => {
                let api = self.api(load)?;
                let archive = package::read(&api, &load.package, |spec| spec.deployment).await?;
                if let Some(source) = &archive.oci {
                    let image =
                        oci::pull(&api, source, &self.settings.insecure_registries, &fetched)
                            .await?;
                    return holding(permit, move || image.install(&code_path)).await;
                }
                package::fetch(archive, storage, &fetched).await?
            }
        };
        let keep_archive = load.keep_archive;
        holding(permit, move || {
            archive::verify(&fetched, &sum)?;
            archive::install(&fetched, &code_path, keep_archive)
        })
        .await
    }
}

/// Blocking work continues after a timeout, so it holds the permit to keep a retry from running
/// concurrently.
async fn holding(
    permit: LoadPermit,
    work: impl FnOnce() -> Result<(), Failure> + Send + 'static,
) -> Result<(), Failure> {
    disk::blocking(move || {
        let _permit = permit;
        work()
    })
    .await
}

/// These names go into API paths and file paths.
fn check_names(load: &Load) -> Result<(), Failure> {
    let mut names = [&load.function.namespace, &load.function.uid, &load.package.name]
        .into_iter()
        .chain(load.secrets.iter().chain(&load.config_maps).map(|config| &config.name));
    match names.find(|name| !disk::is_plain_name(name)) {
        Some(name) => Err(Failure::new(Reason::InvalidRequest, format!("{name:?} is not a name"))),
        None => Ok(()),
    }
}
