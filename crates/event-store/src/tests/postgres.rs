use futures::future::join_all;

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn replicas_hear_of_each_others_calls_and_never_share_one() {
    let (server, backend) = start_postgres().await;
    let replicas = [Fixture::on(backend), Fixture::on(client_of(&server))];
    eventually(async || replicas[1].wakeups.1.load(Relaxed) == 1).await;
    replicas[0].add(call("first")).await;
    eventually(async || !replicas[1].wakeups.0.lock().unwrap().is_empty()).await;

    let tenants: Vec<_> = ('a'..='j').map(|name| tenant(&name.to_string())).collect();
    let adds =
        (0..990).map(|n| replicas[n % 7 % 2].enqueue(&tenants[n % 10], call("x"), UNLIMITED));
    assert!(join_all(adds).await.iter().all(Result::is_ok));
    let delivered = join_all((0..10).map(|n| replicas[n % 2].succeed("f"))).await.concat();
    assert_eq!((delivered.len(), replicas[1].counts().await), (100, (891, 0)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_crash_of_the_server_loses_no_accepted_call() {
    let (mut server, backend) = start_postgres().await;
    let store = Fixture::on(backend);
    store.add(call("x")).await;
    eventually(async || store.wakeups.1.load(Relaxed) == 1).await;
    server.kill().await.unwrap();
    let refused = store.enqueue(&tenant("a"), call("y"), UNLIMITED).await;
    assert!(matches!(refused, Err(Error::Unavailable(_))), "{refused:?}");
    server.restart().await.unwrap();
    assert_eq!(store.succeed("f").await, ["x"]);
    eventually(async || store.wakeups.1.load(Relaxed) == 2).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_connection_needs_a_trusted_certificate_and_errors_hold_no_password() {
    let (server, _) = start_postgres().await;
    let connect = async |url: String, authority: &str| {
        let result = Fixture::on(Postgres::new(&url, authority).unwrap()).census().await;
        result.err().map(|error| error.to_string()).unwrap_or_default()
    };
    let (url, authority) = (server.url(), server.authority());
    let as_saved = format!("\u{feff}{url}?sslmode=verify-full\r\n");
    assert_eq!(connect(as_saved, &authority.replace('\n', "\r\n")).await, "");
    for (url, authority, cause) in [
        (format!("{url}?sslmode=prefer"), "", "certificate"),
        (format!("{url}?sslmode=disable"), authority, "no encryption"),
        (url.replace('@', "-wrong@"), authority, "password authentication failed"),
    ] {
        let error = connect(url, authority).await;
        assert!(error.contains(cause) && !error.contains(test_postgres::PASSWORD), "{error}");
    }
    let error = Postgres::new(&url.replace("postgres:", "mysql:"), "").err().unwrap();
    assert!(!format!("{error:#}").contains(test_postgres::PASSWORD), "{error:#}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_move_from_sqlite_keeps_every_row_and_happens_once() {
    let (folder, a) = (TempDir::new().unwrap(), tenant("a"));
    let old = Fixture::on(Sqlite::new(folder.path()));
    let mut ended = Vec::new();
    for (state, reason) in [(State::Finished, ""), (State::Dead, "Http4xx")] {
        ended.push(old.add(call("ended")).await);
        old.deliver("f", ending(state, reason)).await;
    }
    let trigger = Trigger { id: "t/1".to_owned(), ..Trigger::default() };
    old.set_triggers(&a, vec![trigger.clone()], Vec::new()).await.unwrap();
    let objects = vec![Object { uid: "u".to_owned(), name: "n".to_owned(), version: Some(7) }];
    let step = Progress { from: 0, to: 7, calls: vec![call("x"); 100], objects: objects.clone() };
    old.advance(&a, &trigger, step, UNLIMITED).await.unwrap();
    let before = (
        old.census().await,
        format!("{:?}", join_all(ended.iter().map(|id| old.look_up(id))).await),
    );

    let (files, (server, target)) = (Sqlite::new(folder.path()), start_postgres().await);
    let error = move_to_postgres(&files, &target).await.unwrap_err();
    assert!(format!("{error:#}").contains("another process"), "{error:#}");
    drop(old);
    eventually(async || files.connect().await.is_ok()).await;
    assert_eq!(move_to_postgres(&files, &target).await.unwrap(), 105);
    assert_eq!(move_to_postgres(&files, &target).await.unwrap(), 0);
    // As if the first move had died just after its commit.
    std::fs::rename(folder.path().join("events.db.moved"), files.file()).unwrap();
    assert_eq!(move_to_postgres(&files, &target).await.unwrap(), 0);

    let new = Fixture::on(client_of(&server));
    let after = (
        new.census().await,
        format!("{:?}", join_all(ended.iter().map(|id| new.look_up(id))).await),
    );
    assert_eq!(after, before);
    assert_eq!(new.checkpoint(&a, &trigger).await, Ok(Some(7)));
    assert_eq!(new.objects(&a, &trigger).await, Ok(objects));
    assert_eq!(new.succeed("f").await.len(), 100);

    drop(files.connect().await.unwrap());
    let error = move_to_postgres(&files, &target).await.unwrap_err();
    assert!(error.to_string().contains("already holds calls"), "{error}");
}
