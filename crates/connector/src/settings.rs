//! A trigger's keys, from its spec, its `metadata` and its Secret. The last of these wins.

use std::{collections::HashMap, fmt::Display, fs, io, path::Path, str::FromStr, time::Duration};

use connector_api::{BrokerType, Config, Trigger, normalize_key};
use model::{Fault, reasons};
use percent_encoding::percent_decode_str;

/// The most messages that a connector works on at once.
const MAX_CONCURRENCY: usize = 500;
/// Hiding a shorter value would garble a message, and so give the value away.
const MIN_HIDDEN_BYTES: usize = 4;

pub struct Settings {
    pub trigger: Trigger,
    pub topic: String,
    pub response_topic: Option<String>,
    pub error_topic: Option<String>,
    pub max_retries: u32,
    /// The most messages to work on at once.
    pub concurrency: usize,
    values: HashMap<String, String>,
    /// What no log or condition may show, longest first.
    hidden: Vec<String>,
}

pub fn invalid(key: &str, cause: impl Display) -> Fault {
    Fault::new(reasons::INVALID_KEY, format_args!("the key `{key}` {cause}"))
}

pub fn invalid_url(key: &str, example: &str) -> Fault {
    invalid(
        key,
        format_args!(
            "must look like {example}, with special characters in a login percent-encoded"
        ),
    )
}

/// An editor or `echo` may have put a byte order mark before a value, and a line break after it.
fn clean(value: &str) -> String {
    value.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n")
}

fn read_secret(folder: &Path) -> io::Result<Vec<(String, String)>> {
    let mut keys = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // The kubelet keeps folders of its own beside the keys.
        if entry.path().is_file() {
            let value = String::from_utf8_lossy(&fs::read(entry.path())?).into_owned();
            keys.push((entry.file_name().to_string_lossy().into_owned(), value));
        }
    }
    keys.sort();
    Ok(keys)
}

fn normalized(source: &[(String, String)]) -> Result<HashMap<String, String>, Fault> {
    let mut found = HashMap::new();
    for (key, value) in source {
        let value = clean(value);
        match found.insert(normalize_key(key), (key, value.clone())) {
            Some((other, earlier)) if earlier != value => {
                return Err(invalid(
                    key,
                    format_args!("is also given as {other}, with another value"),
                ));
            }
            _ => {}
        }
    }
    Ok(found.into_iter().map(|(key, (_, value))| (key, value)).collect())
}

/// The password or token of each URL in a list, as written and as decoded.
fn url_credentials(list: &str) -> impl Iterator<Item = String> {
    let logins = list.split(',').filter_map(|url| Some(url.rsplit_once('@')?.0));
    logins
        .filter_map(|login| Some(login.rsplit(':').next()?.trim_start_matches('/')))
        .flat_map(|it| [it.to_owned(), percent_decode_str(it).decode_utf8_lossy().into_owned()])
}

impl Settings {
    pub fn load(config: &Config) -> Result<Self, Fault> {
        let secret = config.secret_dir.as_deref().map(read_secret).transpose();
        let secret = secret.map_err(|error| {
            Fault::new(reasons::INVALID_KEY, format_args!("cannot read the Secret: {error}"))
        })?;
        Self::new(&config.trigger, &secret.unwrap_or_default())
    }

    pub fn new(trigger: &Trigger, secret: &[(String, String)]) -> Result<Self, Fault> {
        let [spec, metadata] = trigger.settings.clone().map(Vec::from_iter);
        let mut values = HashMap::new();
        for source in [&spec, &metadata, secret] {
            values.extend(normalized(source)?.into_iter().filter(|(_, value)| !value.is_empty()));
        }
        let is_credential = |key: &str| {
            key == "key" || ["password", "secret", "token"].iter().any(|word| key.contains(word))
        };
        let credentials = values.iter().filter(|(key, _)| is_credential(key));
        let mut hidden: Vec<_> = credentials.map(|(_, value)| value.clone()).collect();
        hidden.extend(values.values().flat_map(|value| url_credentials(value)));
        hidden.retain(|value| value.len() >= MIN_HIDDEN_BYTES);
        hidden.sort_by_key(|value| std::cmp::Reverse(value.len()));

        let mut settings = Self {
            trigger: trigger.clone(),
            topic: String::new(),
            response_topic: values.get("responsetopic").cloned(),
            error_topic: values.get("errortopic").cloned(),
            max_retries: 0,
            concurrency: 0,
            values,
            hidden,
        };
        settings.topic = settings.require("topic")?.to_owned();
        for key in ["responseTopic", "errorTopic"] {
            if settings.get(key) == Some(&settings.topic) {
                return Err(invalid(key, "must differ from the topic that is read"));
            }
        }
        settings.max_retries = settings.number("maxRetries")?.unwrap_or(0);
        // As many as all of Fission's connector pods would work on.
        let per_replica = if trigger.broker == BrokerType::RabbitMq { 10 } else { 1 };
        let per_replica: usize = settings.number("concurrent")?.unwrap_or(per_replica);
        let total = per_replica.max(1).saturating_mul(trigger.max_replicas as usize);
        settings.concurrency = total.clamp(1, MAX_CONCURRENCY);
        Ok(settings)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(&normalize_key(key)).map(String::as_str)
    }

    pub fn require(&self, key: &str) -> Result<&str, Fault> {
        let message = format_args!("neither spec.metadata nor the Secret has the key `{key}`");
        self.get(key).ok_or_else(|| Fault::new(reasons::MISSING_KEY, message))
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, Fault> {
        let parsed = self.get(key).map(str::parse).transpose();
        parsed.map_err(|_| invalid(key, "must be a whole number that is not negative"))
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>, Fault> {
        let parse = |text| model::duration::parse(text).filter(|it| !it.is_zero());
        let cause = || invalid(key, "must be a duration, such as 30s");
        self.get(key).map(|text| parse(text).ok_or_else(cause)).transpose()
    }

    /// The value that the key's word stands for. The first choice is the default.
    pub fn choice<T: Copy, const N: usize>(
        &self,
        key: &str,
        choices: [(&str, T); N],
    ) -> Result<T, Fault> {
        let given = self.get(key).map(normalize_key);
        let fits = |word| given.as_ref().is_none_or(|given| *given == normalize_key(word));
        choices.iter().find(|(word, _)| fits(word)).map(|(_, value)| *value).ok_or_else(|| {
            invalid(key, format_args!("must be one of {}", choices.map(|it| it.0).join(", ")))
        })
    }

    /// Hides credentials, in case a broker or its library has quoted one.
    pub fn redact(&self, fault: Fault) -> Fault {
        let hide = |message: String, value: &String| message.replace(value, "[hidden]");
        Fault { message: self.hidden.iter().fold(fault.message, hide), ..fault }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::trigger;

    fn settings(metadata: &[(&str, &str)], secret: &[(&str, &str)]) -> Result<Settings, Fault> {
        let secret: Vec<_> = secret.iter().map(|(a, b)| (a.to_string(), b.to_string())).collect();
        Settings::new(&trigger(metadata), &secret)
    }

    #[test]
    fn the_secret_overrides_metadata_which_overrides_the_spec_in_any_spelling() {
        let metadata = [("topic", "own"), ("awsRegion", "first"), ("concurrent", "3")];
        let secret = [("AWS_REGION", "\u{feff}last\r\n"), ("TLS", "Enable\n")];
        let it = settings(&metadata, &secret).unwrap();
        assert_eq!((&*it.topic, it.get("awsRegion"), it.concurrency), ("own", Some("last"), 12));
        assert_eq!(it.choice("tls", [("disable", false), ("enable", true)]), Ok(true));
    }

    #[test]
    fn a_bad_key_is_named_and_its_value_is_not() {
        for (secret, key) in [
            (&[("maxRetries", "hunter2")][..], "maxRetries"),
            (&[("errorTopic", "in")], "errorTopic"),
            (&[("PASSWORD", "hunter2"), ("password", "other")], "PASSWORD"),
        ] {
            let Fault { reason, message } = settings(&[], secret).err().unwrap();
            assert!(reason == reasons::INVALID_KEY && message.contains(key), "{message}");
            assert!(!message.contains("hunter2"));
        }
        let missing = settings(&[], &[]).unwrap().require("host").unwrap_err();
        assert!(missing.reason == reasons::MISSING_KEY && missing.message.ends_with("`host`"));
    }

    #[test]
    fn passwords_are_hidden_wherever_they_were_given() {
        let metadata = [("natsServer", "nats://me:pa%24s@a,nats://token@b")];
        let it = settings(&metadata, &[("passwordFromEnv", "hunter2")]).unwrap();
        let fault = it.redact(Fault::new("", "me pa%24s pa$s token hunter2"));
        assert_eq!(fault.message, "me [hidden] [hidden] [hidden] [hidden]");
    }
}
