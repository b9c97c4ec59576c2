//! The files of `--rules`.

use std::fs;

use super::*;

const ENGINE: Engine = Engine("sqlite");
const RULES: &str = "# Größe
groups:
  - name: shop
    interval: 2s
    labels: &shared {team: on, tier: 1}
    rules:
      - record: job:depth
        expr: sum(depth)
      - alert: Deep
        expr: |
          max(last_over_time(depth[1d]))
            > 10
        for: 0
        annotations: {summary: 'Größe {{ $value }}'}
      - alert: Deep
        expr: vector(0) > 1
        labels:
";

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let (dir, text) = (tempfile::tempdir().unwrap(), RULES.to_owned());
    let utf_16 =
        Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [
        text.clone().into(),
        format!("\u{feff}---\n{text}").into(),
        text.replace('\n', "\r\n").into(),
        utf_16,
    ] {
        let path = dir.path().join("rules.yml");
        fs::write(&path, bytes).unwrap();
        let rules = Server::with_flags(ENGINE, &format!("--rules {}", path.display()))
            .get("alerts/rules")["rules"]
            .take();
        let first = fields!(
            expr: "max(last_over_time(depth[1d]))\n  > 10\n",
            interval: "2s",
            labels: json!({"team": "on", "tier": "1"}),
            annotations: json!({"summary": "Größe {{ $value }}"}),
        );
        Expect::List(vec![fields!(id: "shop/Deep", rule: first), fields!(id: "shop/Deep/2")])
            .assert(&rules);
    }
}

#[test]
fn a_mistake_is_named_at_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let (path, data) = (dir.path().join("rules.yml"), dir.path().join("data"));
    let refusal = || refusal_to_start(&data, &["--rules", path.to_str().unwrap()]);
    assert_has(&refusal(), &["rules.yml", "No such file"]);
    for (old, new, parts) in [
        ("for: 0", "four: 0", ["four", "line 13"]),
        ("for: 0", "for: soon", ["duration", "line 13"]),
        ("    interval", "\tinterval", ["rules.yml", "found a tab"]),
        ("> 10", ">", ["\"Deep\"", "malformed"]),
        ("$value", "$valeu", ["summary", "$valeu"]),
        ("(depth[1d])", "(job:depth[1d])", ["job:depth", "in its place"]),
    ] {
        fs::write(&path, RULES.replace(old, new)).unwrap();
        assert_has(&refusal(), &parts);
    }
    assert!(!data.exists());
}

#[test]
fn a_changed_file_is_read_again_and_a_broken_one_leaves_the_rules_in_force() {
    let (dir, hook, clock) = (tempfile::tempdir().unwrap(), Inbox::webhook(), Clock::times(10));
    let save = |text: &str| {
        fs::write(dir.path().join("new"), text).unwrap();
        fs::rename(dir.path().join("new"), dir.path().join("rules.yml")).unwrap();
    };
    save("");
    let server = Server::with_flags(
        ENGINE,
        &format!(
            "{} --notify {} --rules {}/rules.yml",
            clock.flag(),
            hook.url(),
            dir.path().display()
        ),
    );
    clock.set_depth(&server, "cart", 11.0);
    save(RULES);
    assert_eq!(gist(&hook.nth(0)), "firing /Deep");
    save("groups: [");
    assert_eq!(gist(&hook.nth(1)), "firing /RuleFailing");
    firing(&server, 2);
}
