use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn keys(pairs: &[(&str, &str)]) -> Keys {
    pairs.iter().map(|(key, text)| ((*key).to_owned(), (*text).to_owned())).collect()
}

fn snapshot(pairs: &[(&str, &str)]) -> TenantConfigSnapshot {
    TenantConfigSnapshot::new(Some("fn.test")).edited(&keys(pairs))
}

fn config(text: &str) -> TenantConfig {
    let snapshot = snapshot(&[("tenant.a", text)]);
    assert_eq!(snapshot.rejections(), [], "{text}");
    TenantConfig::clone(snapshot.of("a"))
}

#[test]
fn document_markers_are_taken_and_ambiguous_settings_are_refused_in_plain_words() {
    for text in ["pods: 3\n---", "---\npods: 3\n---\n# end\n", "pods: 3\r\n---\r\n", "pods: 3\n..."]
    {
        assert_eq!(config(text).pods, Some(3), "{text}");
    }
    assert_eq!(config("---\n"), TenantConfig::default());
    for (text, cause) in [
        ("pods: 3\npods: 4", "duplicate mapping key `pods` is not allowed here at line 2"),
        ("pods: 3\n---\nroutes: 4", "a `---` splits the settings in two"),
    ] {
        let refusal = super::tenant::Overrides::parse(text).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn values_are_read_as_people_type_them() {
    let typed = "\u{feff}# ours\r\ncallsInFlight: '10'\r\nqueuedCalls: 0\r\npods: off\r\n\
                 parallelBuilds: \"Off\"\r\nroutes: 1e+06\r\nstoredBytes: 1.5Gi  # for now\r\n\
                 queuedEvents: 7\r\nqueuedEventBytes: 1Mi\r\n\
                 startsPerSecond: 0.5\r\ncallsPerSecond: 20\r\nsleepAfter: 1h30m\r\nsuspended: yes\r\nhosts:\r\n- B.Test.\r\n- a.test, b.test\r\n";
    let expected = TenantConfig {
        calls_in_flight: Some(10),
        queued_calls: Some(0),
        pods: None,
        starts_per_second: model::Rate::per_second(0.5),
        calls_per_second: model::Rate::per_second(20.0).map(|it| it.with_burst(Some(20))),
        parallel_builds: None,
        routes: Some(1_000_000),
        stored_bytes: Some(3 << 29),
        queued_events: Some(7),
        queued_event_bytes: Some(1 << 20),
        sleep_after: Some(Duration::from_secs(5400)),
        suspended: true,
        hosts: vec!["a.test".into(), "b.test".into()],
    };
    assert_eq!(config(typed), expected);
    assert_eq!(config(r#"{"storedBytes":1000}"#).stored_bytes, Some(1000));
    assert_eq!(config("storedBytes: 2 M").stored_bytes, Some(2_000_000));
    assert_eq!(config("sleepAfter: 1d").sleep_after, Some(Duration::from_secs(86_400)));
    assert_eq!(config("sleepAfter: false").sleep_after, None);
    assert_eq!(config("hosts: api.a.fn.test").hosts, ["api.a.fn.test"]);
    for empty in ["", "{}", " \r\n# nothing\r\n"] {
        assert_eq!(config(empty), TenantConfig::default());
    }
}

#[test]
fn the_chart_states_the_built_in_defaults() {
    let values = include_str!("../../../../charts/fissile/values.yaml");
    let values: serde_json::Value = serde_saphyr::from_str(values).unwrap();
    assert_eq!(values["tenantDefaults"].as_object().unwrap().len(), 8);
    assert_eq!(config(&values["tenantDefaults"].to_string()), TenantConfig::default());
}

#[test]
fn a_tenant_wins_over_defaults_and_kubectl_over_helm_field_by_field() {
    let snapshot = snapshot(&[
        ("helm.defaults", "{pods: 1, routes: 1, queuedCalls: 1, callsInFlight: 1}"),
        ("defaults", "{pods: 2, routes: 2, queuedCalls: 2}"),
        ("helm.tenant.a", "{pods: 3, routes: 3, suspended: false}"),
        ("tenant.a", "{pods: 4, suspended: true}"),
    ]);
    let counts = |one: &TenantConfig| [one.calls_in_flight, one.queued_calls, one.routes, one.pods];
    assert_eq!(counts(snapshot.of("a")), [1, 2, 3, 4].map(Some));
    assert_eq!(counts(snapshot.of("b")), [1, 2, 2, 2].map(Some));
    assert!(snapshot.of("a").suspended && !snapshot.of("b").suspended);
}

#[test]
fn a_bad_key_keeps_its_last_good_text_and_names_the_fault_while_others_apply() {
    let good = snapshot(&[("tenant.a", "suspended: true")]);
    for (text, word) in [
        ("suspnded: true", "suspnded"),
        ("suspended: maybe", "true or false"),
        ("pods: -1", "pods"),
        ("pods: 1.5", "pods"),
        ("pods: 4294967296", "pods"),
        ("pods:", "pods"),
        ("pods: true", "pods"),
        ("pods:3", "not a map"),
        ("pods: 1\npods: 2", "YAML"),
        ("pods: [", "YAML"),
        ("storedBytes: 1GB", "1.5Gi"),
        ("storedBytes: 99999Pi", "storedBytes"),
        ("sleepAfter: 30", "30m"),
        ("sleepAfter: 0s", "above zero"),
        ("sleepAfter: -5m", "above zero"),
        ("hosts: ['*.test']", "wildcard"),
        ("hosts: ['https://a.test']", "scheme"),
        ("hosts: [b.fn.test]", "another namespace"),
    ] {
        let after = good.edited(&keys(&[("tenant.a", text), ("tenant.b", "pods: 7")]));
        assert_eq!(after.of("a"), good.of("a"), "{text}");
        assert_eq!(after.of("b").pods, Some(7));
        let [rejection] = after.rejections() else { panic!("{text}: {after:?}") };
        assert!(rejection.cause.contains(word), "{text}: {rejection}");
        assert!(rejection.concerns("a") && !rejection.concerns("b"));
    }
    assert!(snapshot(&[("defaults", "hosts: [a.test]")]).rejections()[0].concerns("any"));
}

#[test]
fn a_misspelt_key_or_a_missing_config_map_keeps_the_settings() {
    let good = snapshot(&[("tenant.a", "suspended: true")]);
    for after in [good.edited(&keys(&[("tenat.a", "suspended: true")])), good.orphaned("map")] {
        assert!(after.of("a").suspended && after.rejections().len() == 1);
        assert_eq!(after.edited(&Keys::new()), snapshot(&[]));
    }
}

#[test]
fn a_host_stays_with_its_owner_until_it_is_given_up() {
    let hosts = "hosts: [x.test]";
    let both =
        snapshot(&[("tenant.b", hosts)]).edited(&keys(&[("tenant.a", hosts), ("tenant.b", hosts)]));
    assert_eq!(&*both.hosts()["x.test"], "b");
    assert_eq!(both.rejections()[0].to_string(), "tenant.a: hosts: x.test is also given to b");
    let moved = both.edited(&keys(&[("tenant.a", hosts)]));
    assert_eq!((&*moved.hosts()["x.test"], moved.rejections()), ("a", &[][..]));
    assert!(snapshot(&[("tenant.a", hosts), ("tenant.b", hosts)]).hosts().is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_size_is_its_number_times_its_unit(quarters in 0..1u64 << 20, power in 1..5usize) {
        let unit = ["", "Ki", "Mi", "Gi", "Ti"][power];
        let size = values::bytes(&format!("{}{unit}", quarters as f64 / 4.0).into());
        prop_assert_eq!(size, Ok(Some(quarters << (10 * power - 2))));
    }

    #[test]
    fn any_settings_read_the_same_with_a_bom_and_crlf(
        lines in prop::collection::vec(
            r#"(pods|storedBytes|sleepAfter|suspended|hosts|[-#&*?\[ ]{0,2}): (off|[0-9.]{1,42}(Gi|P|h|d|e9)?|\[a.test\]|[ -~é]{0,8})"#,
            0..4,
        ),
    ) {
        let read = |text: String| tenant::Overrides::parse(&text).ok();
        prop_assert_eq!(read(lines.join("\n")), read(format!("\u{feff}{}", lines.join("\r\n"))));
    }

    #[test]
    fn after_any_edits_a_host_has_one_owner_and_a_restart_changes_nothing(
        edits in prop::collection::vec(
            prop::collection::btree_map(
                prop_oneof![9 => "(helm\\.)?(tenant\\.[abc]|defaults)", 1 => "oops"],
                prop_oneof![
                    4 => "hosts: \\[([xyz],){0,2}\\]",
                    2 => "(pods|storedBytes|sleepAfter): [-0-9.]{1,25}(Gi|m|h)?",
                    1 => "\\PC{0,12}",
                ],
                0..5,
            ),
            1..6,
        ),
    ) {
        let mut running = TenantConfigSnapshot::default();
        for keys in edits {
            running = running.edited(&keys);
            for namespace in ["a", "b", "c"] {
                for host in &running.of(namespace).hosts {
                    prop_assert_eq!(&*running.hosts()[host], namespace);
                }
            }
            prop_assert_eq!(running.rejections().is_empty(), running.accepted() == keys);
            let recorded = TenantConfigSnapshot::default().edited(&running.accepted());
            prop_assert_eq!(recorded.rejections(), []);
            prop_assert_eq!(recorded.edited(&keys).accepted(), running.accepted());
        }
    }
}
