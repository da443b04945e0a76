use super::*;

/// Waits until the store before it has let go of the folder.
async fn reopen(backend: Sqlite) -> Fixture {
    let store = Fixture::on(backend);
    eventually(async || store.census().await.is_ok()).await;
    store
}

#[tokio::test]
async fn a_full_disk_refuses_new_calls_and_delivers_those_that_it_has() {
    let folder = TempDir::new().unwrap();
    let id = Fixture::on(Sqlite::new(folder.path())).add(call("x")).await;
    let mut full = Sqlite::new(folder.path());
    full.max_free_bytes = 1 << 20;
    let store = reopen(full).await;
    assert_eq!(store.enqueue(&tenant("a"), call("y"), UNLIMITED).await, Err(Error::DiskFull));
    assert!(!store.census().await.unwrap().1);
    assert_eq!(store.succeed("f").await, ["x"]);
    let ended = store.look_up(&id).await.unwrap();
    assert_eq!((ended.state, ended.result), (State::Finished, Bytes::new()));
}

#[tokio::test]
async fn a_second_process_waits_for_the_first() {
    let folder = TempDir::new().unwrap();
    let first = Fixture::on(Sqlite::new(folder.path()));
    first.add(call("x")).await;
    let error = Fixture::on(Sqlite::new(folder.path())).census().await.unwrap_err();
    assert!(error.to_string().contains("another process"), "{error}");
}

#[tokio::test]
async fn a_backup_of_a_running_store_is_restored_at_the_next_start() {
    let folder = TempDir::new().unwrap();
    let (files, store) = (Sqlite::new(folder.path()), Fixture::on(Sqlite::new(folder.path())));
    store.add(call("before")).await;
    let mut backup = Vec::new();
    files.back_up(&mut backup).unwrap();
    store.add(call("after")).await;

    for broken in [&[][..], b"text", &backup[..backup.len() / 2]] {
        let error = files.restore(broken).unwrap_err().to_string();
        assert!(error.contains("backup"), "{error}");
    }
    files.restore(&backup[..]).unwrap();
    drop(store);
    assert_eq!(reopen(files).await.succeed("f").await, ["before"]);
}

#[tokio::test]
async fn a_reconnect_does_not_put_a_backup_in_place() {
    let folder = TempDir::new().unwrap();
    let (files, mut backup) = (Sqlite::new(folder.path()), Vec::new());
    let mut connection = files.connect().await.unwrap();
    files.back_up(&mut backup).unwrap();
    schema::set_meta(&mut *connection, "later", "yes").await.unwrap();
    files.restore(&backup[..]).unwrap();
    drop(connection);
    let mut connection = files.connect().await.unwrap();
    assert_eq!(schema::meta(&mut *connection, "later").await.unwrap().unwrap(), "yes");
}

#[tokio::test]
async fn a_store_of_a_later_release_is_left_alone() {
    let folder = TempDir::new().unwrap();
    let mut connection = Sqlite::new(folder.path()).connect().await.unwrap();
    schema::set_meta(&mut *connection, "version", "999").await.unwrap();
    drop(connection);
    let error = Fixture::on(Sqlite::new(folder.path())).census().await.unwrap_err();
    assert!(error.to_string().contains("format 999 is from a later release"), "{error}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_store_of_format_1_keeps_its_calls_and_gains_usage_records() {
    let folder = TempDir::new().unwrap();
    let old = rusqlite::Connection::open(Sqlite::new(folder.path()).file()).unwrap();
    old.execute_batch(include_str!("../../migrations/1.sql")).unwrap();
    old.execute_batch(
        "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
        INSERT INTO meta VALUES ('id', 'x'), ('version', '1');
        INSERT INTO tenants (uid, name, sequence, pending, queued_bytes) VALUES ('uid-of-a', 'a', 1, 1, 3);
        INSERT INTO calls (tenant, id, sequence, queue, function, state, created, since, due, depth, size, payload)
            VALUES ('uid-of-a', 'i', 1, 'f', 'f', 0, 0, 0, 0, 0, 3, CAST('old' AS BLOB))",
    )
    .unwrap();
    drop(old);
    let store = Fixture::on(Sqlite::new(folder.path()));
    assert_eq!(store.succeed("f").await, ["old"]);
    assert_eq!(store.add_usage("s".into(), [0, 1], vec![used(0, "a", "f", 1)]).await, Ok(1));
}
