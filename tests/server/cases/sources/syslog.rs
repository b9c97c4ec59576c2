//! Syslog, in both forms and over both transports.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use rand::prelude::*;

use super::*;
use crate::otlp::Signal;

conformance!(each_form_is_read_over_udp, a_stream_cut_anywhere_gives_each_message_once; embedded: it_stays_on_loopback_unless_told);

const FLAGS: &str = "--syslog-addr 127.0.0.1:0";

fn address(server: &Server) -> &str {
    server.banner.iter().find_map(|line| line.strip_prefix("Syslog: ")).unwrap()
}

fn each_form_is_read_over_udp(engine: Engine) {
    let (server, socket) =
        (Server::with_flags(engine, FLAGS), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (now, day) = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64, 86_400);
    let stamp = chrono::DateTime::from_timestamp(now - 2 * day, 0).unwrap().format("%b %e %T");
    let messages = [
        "<165>1 2024-03-09T00:00:01.003Z web shop 7 ID4 [a@1 k=\"x\\\"\\]\"][b] \u{feff}é\nmore"
            .into(),
        "<11>1 2024-03-09T00:00:02Z - - - - -".into(),
        "<30>2024-03-09T01:00:03+01:00 web cron[9]: {\"level\":\"warn\",\"msg\":\"late\"}".into(),
        format!("<4>{stamp} vps kernel: [UFW a=\"1\"] in\n"),
        format!("<86>{stamp} sshd[12]: no host"),
        "no header: at all".into(),
        "<999>nonsense".to_owned(),
    ];
    messages.iter().for_each(|it| _ = socket.send_to(it.as_bytes(), address(&server)).unwrap());
    eventually("all are stored", || (server.rows(Signal::Logs) == messages.len()).then_some(()));
    let own = json!({"process.pid": 7, "syslog.msgid": "ID4", "a@1.k": "x\"]", "syslog.facility": "local4"});
    let (logs, fields) =
        (server.all_logs(), server.log_fields(["/service", "/severity_text", "/body"]));
    assert_eq!(
        (&logs[0]["time"], &logs[0]["attributes"]),
        (&json!("2024-03-09T00:00:01.003000000Z"), &own)
    );
    let expected = json!([
        ["shop", "notice", "é\nmore"],
        ["syslog", "err", ""],
        ["cron", "warn", "late"],
        ["kernel", "warning", "[UFW a=\"1\"] in"],
        ["sshd", "info", "no host"],
        ["syslog", "notice", "no header: at all"],
        ["syslog", "", "<999>nonsense"],
    ]);
    assert_eq!(json!(fields), expected);
    let hosts = server.get("aggregate?signal=logs&from=0&by=host.name&points=false");
    assert_eq!(
        Vec::from_iter(items(&hosts["groups"]).iter().map(|it| it["value"].as_f64().unwrap())),
        [4.0, 2.0, 1.0]
    );
    assert_eq!(server.get("logs?from=now-3d&to=now-1d")["logs"][1]["service"], "kernel");
}

fn a_stream_cut_anywhere_gives_each_message_once(engine: Engine) {
    for_each_seed(|mut random| {
        let mut server = Server::with_flags(engine, FLAGS);
        let (mut stream, mut sent) = (Vec::new(), Vec::new());
        for _ in 0..2000 {
            let body = AWKWARD.choose(&mut random).unwrap().repeat(random.random_range(1..4));
            let message = format!("<14>1 - host app - - - {body}");
            stream.extend(match body.contains('\n') || random.random() {
                true => format!("{} {message}", message.len()).into_bytes(),
                false => format!("{message}\r\n").into_bytes(),
            });
            sent.push(body);
        }
        let (mut connection, mut rest) =
            (TcpStream::connect(address(&server)).unwrap(), &stream[..]);
        connection.set_nodelay(true).unwrap();
        while !rest.is_empty() {
            connection
                .write_all(rest.split_off(..random.random_range(1..=rest.len().min(3000))).unwrap())
                .unwrap();
        }
        // A stop stores what has arrived, though the connection is still open.
        server.restart();
        assert_eq!(server.bodies(), sent);
    });
}

fn it_stays_on_loopback_unless_told(engine: Engine) {
    assert!(!Server::start(engine).banner.concat().contains("Syslog"));
    let dir = tempfile::tempdir().unwrap();
    let flags = ["--syslog-addr", "0.0.0.0:0", "--ingest-token", "i", "--read-token", "r"];
    assert!(refusal_to_start(dir.path(), &flags).contains("syslog has no token"));
}
