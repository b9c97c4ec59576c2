//! Each kind of channel: its format, and its failures.

use super::*;

const ENGINE: Engine = Engine("sqlite");
const KINDS: [&str; 7] =
    ["webhook", "ntfy", "slack", "discord", "telegram", "alertmanager", "email"];

fn inbox(kind: &str) -> Inbox {
    if kind == "email" { Inbox::mail() } else { Inbox::webhook() }
}

fn channel(kind: &str, address: std::net::SocketAddr) -> Value {
    match kind {
        "email" => {
            json!({"kind": kind, "url": format!("smtp://{address}"), "from": "a@example.com", "to": ["b@example.com"]})
        }
        "telegram" => {
            json!({"kind": kind, "url": format!("http://{address}/botSECRET/sendMessage?chat_id=7")})
        }
        _ => json!({"kind": kind, "url": format!("http://{address}/SECRET")}),
    }
}

#[test]
fn a_channel_that_refuses_fails_or_hangs_loses_nothing_and_blocks_nothing() {
    let (sound, clock) = (Inbox::webhook(), Clock::times(10));
    let server = Server::with_flags(ENGINE, &format!("{} --notify {}", clock.flag(), sound.url()));
    server.admin("PUT", "builtin-rules/ChannelFailing", json!({"all": {"enabled": false}}));
    let mut broken = Vec::new();
    for (kind, line) in KINDS
        .into_iter()
        .flat_map(|kind| [Line::Up, Line::Broken, Line::Silent].map(|line| (kind, line)))
    {
        let inbox = inbox(kind);
        let relay = Relay::to(inbox.address);
        inbox.refuse(true);
        relay.set(line);
        server.admin(
            "PUT",
            &format!("channels/{kind}{}", line as u8),
            channel(kind, relay.address),
        );
        broken.push((kind, inbox, relay));
    }
    server.admin("PUT", "rules/Deep", deep_queue());
    for (index, depth) in [11.0, 0.0].into_iter().enumerate() {
        clock.set_depth(&server, "cart", depth);
        sound.nth(index);
    }
    eventually("each has failed, the hanging ones by a timeout", || {
        let channels = server.get("alerts")["channels"].take();
        (items(&channels)
            .iter()
            .filter(|it| it["failing_since"].is_string() && it["waiting"] == 2)
            .count()
            == broken.len())
        .then_some(())
    });
    assert!(!server.get("alerts").to_string().contains("SECRET"));

    for (_, inbox, relay) in &broken {
        inbox.refuse(false);
        (inbox.refused() == 0).then(|| relay.set(Line::Up));
    }
    delivered(&server);
    for (kind, inbox, _) in &broken {
        let [first, second] = &inbox.all()[..] else { panic!("{kind}: {:?}", inbox.all()) };
        let says_recovery = |it: &Received| match *kind {
            "alertmanager" => it.json()[0]["endsAt"] == sound.nth(1).json()["alerts"][0]["endsAt"],
            _ => it.body.contains("recovered at") || it.body.contains("resolved"),
        };
        assert!(
            first.body.contains("cart") && !says_recovery(first) && says_recovery(second),
            "{kind}: {first:?} {second:?}"
        );
    }
}

#[test]
fn text_from_telemetry_stays_text() {
    const SERVICE: &str = "a\"b\r\nBcc: x <!channel> @everyone [c](d) {{ 1 }}&e=f";
    let clock = Clock::times(10);
    let server = Server::with_flags(ENGINE, &clock.flag());
    let add = |name: &str, kind, more: Value| {
        let inbox = inbox(kind);
        let mut channel = channel(kind, inbox.address);
        channel.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        server.admin("PUT", &format!("channels/{name}"), channel);
        inbox
    };
    let [webhook, ntfy, slack, discord, telegram, alertmanager, email] =
        KINDS.map(|it| add(it, it, Value::Null));
    let own = add(
        "own",
        "webhook",
        json!({"body": r#"{"of": "{{ range .Alerts }}{{ .Labels.service_name }}{{ .Labels.none }}{{ end }}"}"#, "headers": {"X-Key": "k"}}),
    );
    let form = add(
        "form",
        "webhook",
        json!({"body": "of={{ .CommonLabels.service_name }}", "headers": {"Content-Type": "application/x-www-form-urlencoded"}}),
    );
    let other = add("other", "webhook", json!({"only": {"severity": "critical"}}));
    server.admin("PUT", "rules/Deep", deep_queue());
    clock.set_depth(&server, SERVICE, 11.0);

    let flat = SERVICE.replace("\r\n", " ");
    assert_eq!(
        webhook.nth(0).json()["alerts"][0]["annotations"]["summary"],
        format!("{SERVICE} has 11 waiting")
    );
    assert_eq!(alertmanager.nth(0).json()[0]["labels"]["service_name"], SERVICE);
    assert_has(&alertmanager.nth(0).head, &["POST /SECRET/api/v2/alerts "]);
    assert_eq!(own.nth(0).json(), json!({"of": SERVICE}));
    assert_has(&own.nth(0).head, &["x-key: k"]);
    assert_eq!(
        Vec::from_iter(form_urlencoded::parse(form.nth(0).body.as_bytes())),
        [("of".into(), SERVICE.into())]
    );
    assert_has(
        &ntfy.nth(0).body,
        &[&flat, "value 11, threshold 10", "/#/alerts/rule?id=Deep&from="],
    );
    assert_has(&ntfy.nth(0).head, &["?title=%5BFIRING%5D+a%22b+Bcc", "%26e%3Df", "&click=http"]);
    fields!(mrkdwn: false).assert(&slack.nth(0).json());
    assert!(slack.nth(0).body.contains("&lt;!channel&gt;") && !slack.nth(0).body.contains('<'));
    assert_eq!(discord.nth(0).json()["allowed_mentions"], json!({"parse": []}));
    assert_has(discord.nth(0).json()["content"].as_str().unwrap(), &[r"\[c\](d)"]);
    assert!(
        telegram.nth(0).json()["chat_id"] == "7" && !telegram.nth(0).body.contains("parse_mode")
    );
    assert!(!email.nth(0).head.lines().any(|line| line.starts_with("Bcc")));
    delivered(&server);
    assert_eq!(other.all().len(), 0);
}

#[test]
fn a_long_message_fits_its_service() {
    let (clock, discord) = (Clock::times(10), Inbox::webhook());
    let server = Server::with_flags(ENGINE, &clock.flag());
    server.admin("PUT", "channels/chat", channel("discord", discord.address));
    (0..40)
        .for_each(|number| clock.set_depth(&server, &format!("{number}{}", "_".repeat(300)), 11.0));
    server.admin("PUT", "rules/Deep", deep_queue());
    let content = discord.nth(0).json()["content"].as_str().unwrap().to_owned();
    assert!(content.chars().count() <= 2000 && content.contains("39 more"), "{content}");
}

#[test]
fn a_test_tells_whether_it_arrived() {
    let server = Server::start(ENGINE);
    for kind in KINDS {
        let inbox = inbox(kind);
        server.admin("POST", "notifications/test", channel(kind, inbox.address));
        assert_has(&inbox.nth(0).body, &["of the channel &"]);
        inbox.refuse(true);
        let (status, answer) =
            server.try_admin("POST", "notifications/test", &channel(kind, inbox.address));
        assert!(
            status == 502
                && answer.to_string().contains(if kind == "email" { "try later" } else { "500" }),
            "{answer}"
        );
    }
}

#[test]
fn an_unknown_mailbox_keeps_no_letter_from_the_others() {
    let (server, mail) = (Server::start(ENGINE), Inbox::mail());
    let send = |to: &[&str]| {
        let mut channel = channel("email", mail.address);
        channel["to"] = json!(to);
        server.try_admin("POST", "notifications/test", &channel).0 < 300
    };
    assert!(!send(&["unknown@example.com", "unknown@example.org"]));
    assert!(send(&["unknown@example.com", "b@example.com"]));
    assert_eq!(mail.all().len(), 1);
}

#[test]
fn the_heartbeat_stops_while_messages_are_stuck() {
    let ([heart, stuck, sound], clock) = ([(); 3].map(|()| Inbox::webhook()), Clock::times(60));
    let flags = format!(
        "{} --heartbeat-url {} --notify {} --notify {}",
        clock.flag(),
        heart.url(),
        stuck.url(),
        sound.url()
    );
    let server = Server::with_flags(ENGINE, &flags);
    assert_has(&heart.nth(1).head, &["GET /hook "]);
    stuck.refuse(true);
    server.admin("PUT", "rules/Deep", deep_queue());
    clock.set_depth(&server, "cart", 11.0);
    assert_eq!(gist(&sound.nth(1)), "firing /ChannelFailing");
    let (beats, tries) = (heart.all().len(), stuck.refused());
    eventually("minutes have passed", || (stuck.refused() >= tries + 3).then_some(()));
    assert_eq!(heart.all().len(), beats);
    stuck.refuse(false);
    heart.nth(beats);
    assert_eq!(gists(&stuck), ["firing cart/Deep"]);
}
