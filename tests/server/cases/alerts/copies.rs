//! Settings in backups, replicas and conversions, and among several copies of a server.

use std::fs;

use super::*;

conformance!(embedded: a_restored_server_has_its_settings_and_waits_to_notify, damaged_settings_open_nothing);

/// A server that has a rule, a channel and a token for reading, and the header of that token.
fn set_up(engine: Engine, flags: &str, hook: &Inbox) -> (Server, String) {
    let server = Server::with_flags(engine, &format!("{flags} {ADMIN_FLAG}"));
    let admin = server.authorized(ADMIN);
    admin.admin("PUT", "rules/Deep", deep_queue());
    admin.admin("PUT", "channels/hook", json!({"kind": "webhook", "url": hook.url()}));
    let token = admin.admin("POST", "tokens", json!({"name": "grafana", "role": "read"}));
    (server, format!("Bearer {}", token["token"].as_str().unwrap()))
}

const ADMIN_FLAG: &str = "--admin-token secret";
const ADMIN: &str = "Bearer secret";

fn a_restored_server_has_its_settings_and_waits_to_notify(engine: Engine) {
    let (dir, hook, clock) = (tempfile::tempdir().unwrap(), Inbox::webhook(), Clock::times(10));
    let [backup, replica] =
        ["backup", "replica"].map(|name| dir.path().join(name).display().to_string());
    let (mut server, reader) =
        set_up(engine, &format!("{} --replicate-to {replica}", clock.flag()), &hook);
    clock.set_depth(&server, "cart", 11.0);
    hook.nth(0);
    succeeds(&format!("backup {backup} --url {} --token secret", server.http_url));
    server.stop();

    for (told, place) in [(1, backup), (2, replica)] {
        let heir = Server::on_result_of(
            &format!("restore {place} --data-dir"),
            &format!("{} {ADMIN_FLAG}", clock.flag()),
        );
        assert_eq!(heir.try_get("alerts").0, 401);
        let reader = heir.authorized(&reader);
        firing(&reader, 1);
        // Long enough for a message to have gone out.
        let fired = clock.now();
        eventually("half a minute passes", || (clock.now() > fired + 30 * SECOND).then_some(()));
        assert!(reader.get("alerts")["paused"] == true && hook.all().len() == told);
        heir.authorized(ADMIN).admin("POST", "notifications/resume", Value::Null);
        assert_eq!(gist(&hook.nth(told)), "firing cart/Deep");
    }
}

fn damaged_settings_open_nothing(engine: Engine) {
    let (mut server, reader) = set_up(engine, "", &Inbox::webhook());
    server.stop();
    let path = server.data_dir().join("settings.sqlite");
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(14).position(|window| window == b"last_over_time").unwrap();
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert_has(&refusal_to_start(&server.data_dir(), &[]), &["damaged settings", "check --repair"]);
    assert!(!server.check(&[]).status.success() && server.check(&["--repair"]).status.success());

    server.resume();
    assert_eq!(server.try_get("alerts").0, 401);
    let reader = server.authorized(&reader);
    assert_eq!(
        (&reader.get("alerts/rules")["rules"], &reader.get("alerts")["channels"][0]["name"]),
        (&json!([]), &json!("hook"))
    );
}

/// Converts a server while its alert fires. The copy must have its settings, and not repeat the message.
fn convert(serve_copy: impl FnOnce(&str, &str) -> Server) {
    let (hook, clock) = (Inbox::webhook(), Clock::times(10));
    let (mut server, reader) = set_up(Engine("sqlite"), &clock.flag(), &hook);
    clock.set_depth(&server, "cart", 11.0);
    hook.nth(0);
    server.stop();
    let copy =
        serve_copy(&format!("convert --data-dir {}", server.data_dir().display()), &clock.flag());
    assert_eq!(copy.try_get("alerts").0, 401);
    firing(&copy.authorized(&reader), 1);
    clock.set_depth(&copy, "mail", 11.0);
    assert_eq!(gist(&hook.nth(1)), "firing mail/Deep");
}

#[test]
#[cfg(feature = "duckdb")]
fn settings_survive_a_conversion() {
    convert(|command, flags| {
        Server::on_result_of(&format!("{command} --to-engine duckdb --to-dir"), flags)
    });
}

mod shared {
    use super::*;

    #[test]
    #[ignore = "`.ci/clickhouse` runs it"]
    fn settings_survive_a_conversion() {
        convert(|command, flags| {
            let database = Database::create();
            succeeds(&format!(
                "{command} --to-engine clickhouse --clickhouse-url {}",
                database.url
            ));
            Server::on(&database, flags)
        });
    }

    #[test]
    #[ignore = "`.ci/clickhouse` runs it"]
    fn of_several_copies_one_notifies_and_another_takes_over() {
        let (hook, clock) = (Inbox::webhook(), Clock::times(10));
        let (mut first, reader) = set_up(CLICKHOUSE, &clock.flag(), &hook);
        let others = [(); 2].map(|()| Server::on(first.database.as_ref().unwrap(), &clock.flag()));
        clock.set_depth(&others[0], "cart", 11.0);
        hook.nth(0);
        others.iter().for_each(|it| drop(firing(&it.authorized(&reader), 1)));
        delivered(&first.authorized(&reader));

        first.authorized(ADMIN).admin("DELETE", "tokens/grafana", Value::Null);
        eventually("the token is revoked everywhere", || {
            (others[1].authorized(&reader).try_get("status").0 == 401).then_some(())
        });
        first.kill();
        clock.set_depth(&others[0], "mail", 11.0);
        hook.nth(1);
        clock.set_depth(&others[0], "shop", 11.0);
        hook.nth(2);
        assert_eq!(gists(&hook), ["firing cart/Deep", "firing mail/Deep", "firing shop/Deep"]);
    }
}
