//! How exceptions are grouped, by the stack traces of each language and by their messages.

use serde_json::json;

use super::*;

conformance!(
    a_group_is_its_frames_in_every_language,
    frames_that_are_not_the_programs_do_not_split_a_group,
    each_language_has_its_own_rule,
    without_frames_the_masked_message_counts,
    malformed_stacks_are_stored_and_counted,
);

// In these, `$M` is the message, `$F` the innermost function, `$C` its caller and `$N` any number.
const PYTHON: &str = r#"Traceback (most recent call last):
  File "/venv/lib/python3.12/site-packages/flask/app.py", line 917, in full_dispatch_request
    rv = self.dispatch_request()
         ^^^^^^^^^^^^^^^^^^^^^^^
  File "/srv/shop/views.py", line $N, in $C
    return till.$F(card, $N)
  File "/srv/shop/till.py", line $N, in $F
    raise Declined(reason)
Declined: $M
"#;
const JAVA: &str = "Declined: $M
\tat org.shop.Till.$F(Till.java:$N)
\tat org.shop.Orders.$C(Orders.java:$N)
\tat java.base/java.lang.Thread.run(Thread.java:1583)
";
const JAVASCRIPT: &str = "Declined: $M
    at Till.$F (/srv/shop/till.js:$N:11)
    at async $C (file:///srv/shop/chunk-$Nabcdef.js:4:$N)
    at /srv/shop/app.js:$N:3";
const DOTNET: &str = "Declined: $M\r
   at Shop.Till.$F(String card, Int32 cents) in C:\\src\\Shop\\Till.cs:line $N\r
   at Shop.Orders.$C() in C:\\src\\Shop\\Orders.cs:line $N\r
--- End of stack trace from previous location ---\r
   at Microsoft.AspNetCore.Routing.EndpointMiddleware.Invoke(HttpContext context)";
const RUBY: &str = "/srv/shop/till.rb:$N:in 'Till#$F': $M (Declined)
\tfrom /srv/shop/orders.rb:$N:in `block in $C'
\tfrom /gems/rack-3.1.8/lib/rack/head.rb:15:in `call'
";
const PHP: &str = "Declined: $M in /srv/shop/Till.php:$N
Stack trace:
#0 /srv/shop/Orders.php($N): Shop\\Till->$F('$M', $N)
#1 /srv/shop/index.php($N): Shop\\Orders::$C(Object(Shop\\Cart))
#2 {main}";
/// As PHP's SDK writes it.
const PHP_SDK: &str = "Declined: $M
\tat Shop.Till.$F(Till.php:$N)
\tat Shop.Orders.$C(Orders.php:$N)
\tat {main}(index.php:3)";
const GO: &str = "goroutine $N [running]:
go.opentelemetry.io/otel/sdk/trace.recordStackTrace()
\t/go/pkg/mod/go.opentelemetry.io/otel/sdk@v1.38.0/trace/span.go:590 +0x3b
main.(*Till).$F(0xc000$N, {0x9a4f20?, 0xc000$N})
\t/srv/shop/till.go:$N +0x$N
main.$C(...)
\t/srv/shop/orders.go:$N
created by net/http.(*Server).Serve in goroutine 1
\t/usr/local/go/src/net/http/server.go:3454 +0x485
";

fn filled(
    template: &str,
    message: &str,
    [function, caller]: [&str; 2],
    number: u32,
) -> Vec<KeyValue> {
    let stack = template.replace("$M", message).replace("$F", function).replace("$C", caller);
    thrown("Declined", message, &stack.replace("$N", &number.to_string()))
}

fn usual(template: &str) -> Vec<KeyValue> {
    filled(template, "no funds", ["charge", "order"], 41)
}

/// What a row shows, its exceptions, and the sizes of the groups that they make.
type Row = (String, Vec<Vec<KeyValue>>, Vec<u64>);

fn row<const N: usize>(title: &str, exceptions: [Vec<KeyValue>; N], sizes: &[u64]) -> Row {
    (title.into(), exceptions.into(), sizes.into())
}

/// Each exception is logged outside any trace, so that it counts by itself.
fn assert_groups(engine: Engine, rows: &[Row]) {
    let logs = Vec::from_iter(rows.iter().flat_map(|(title, exceptions, _)| {
        of_service(title, exceptions.iter().map(|it| log_with("", it.clone())))
    }));
    stored_then_sealed(engine, &[&logs], |server| {
        assert_rows(rows.iter().map(|(title, _, sizes)| {
            let query = Query::first_day("exceptions").with("service", title);
            (title.clone(), server.column(query, "exceptions", "count"), json!(sizes))
        }));
    });
}

fn a_group_is_its_frames_in_every_language(engine: Engine) {
    let languages = [
        ("Python", PYTHON),
        ("Java", JAVA),
        ("JavaScript", JAVASCRIPT),
        (".NET", DOTNET),
        ("Ruby", RUBY),
        ("PHP", PHP),
        ("PHP's SDK", PHP_SDK),
        ("Go", GO),
    ];
    let rows = languages.into_iter().flat_map(|(language, it)| {
        let by_message: &[u64] = if it == GO { &[1, 1] } else { &[2] };
        [
            ("line", filled(it, "no funds", ["charge", "order"], 977), &[2][..]),
            ("message", filled(it, "card stolen at noon", ["charge", "order"], 41), by_message),
            ("function", filled(it, "no funds", ["refund", "order"], 41), &[1, 1]),
            ("caller", filled(it, "no funds", ["charge", "renew"], 41), &[1, 1]),
            (
                "file",
                usual(
                    &it.replace("till.", "bank.")
                        .replace("Till.", "Bank.")
                        .replace("Orders.php", "Plans.php"),
                ),
                &[1, 1],
            ),
        ]
        .map(|(part, other, sizes)| {
            row(&format!("{language}, another {part}"), [usual(it), other], sizes)
        })
    });
    assert_groups(engine, &Vec::from_iter(rows));
}

fn frames_that_are_not_the_programs_do_not_split_a_group(engine: Engine) {
    let python = "  File \"/srv/shop/till.py\"";
    // A stack, and lines that are put in before a part of it.
    let additions = [
        (PYTHON, python, "  File \"/venv/opentelemetry/trace/__init__.py\", line 9, in use_span\n"),
        (PYTHON, python, "  File \"/usr/lib/python3.12/contextlib.py\", line 81, in inner\n"),
        (
            PYTHON,
            python,
            "  File \"/srv/shop/till.py\", line 3, in $F\n  [Previous line repeated 9 more times]\n",
        ),
        (
            JAVA,
            "\tat org.shop.Orders",
            "\tat io.opentelemetry.context.Context.lambda$wrap$1(Context.java:212)\n",
        ),
        (
            JAVA,
            "\tat org.shop.Orders",
            "\tat java.base/java.lang.reflect.Method.invoke(Method.java:580)\n",
        ),
        (
            JAVA,
            "\tat org.shop.Orders",
            "\tat jdk.internal.reflect.GeneratedMethodAccessor12.invoke(Unknown Source)\n",
        ),
        (JAVA, "\tat org.shop.Orders", "\tat org.shop.Till.$F(Till.java:7)\n"),
        (
            JAVASCRIPT,
            "    at async",
            "    at process.processTicksAndRejections (node:internal/process/task_queues:95:5)\n",
        ),
        (
            JAVASCRIPT,
            "    at async",
            "    at ContextAPI.with (/srv/node_modules/@opentelemetry/api/build/src/api/context.js:51:46)\n",
        ),
        (
            DOTNET,
            "   at Shop.Orders",
            "   at System.Runtime.CompilerServices.TaskAwaiter.ThrowForNonSuccess(Task task)\r\n",
        ),
        (
            JAVA,
            "\tat java.base/java.lang.Thread",
            "\tat java.base/java.util.concurrent.ThreadPoolExecutor.runWorker(ThreadPoolExecutor.java:1144)\n",
        ),
        (DOTNET, "   at Shop.Orders", "   at OpenTelemetry.Instrumentation.Wrapper.Invoke()\r\n"),
        (
            RUBY,
            "\tfrom /gems",
            "\tfrom /gems/opentelemetry-api-1.4.0/lib/opentelemetry/trace.rb:70:in `with_span'\n",
        ),
        (
            PHP,
            "#1",
            "#1 /srv/vendor/open-telemetry/api/Trace/functions.php(28): OpenTelemetry\\API\\Trace\\trace()\n",
        ),
    ];
    let rows = additions.map(|(stack, before, lines)| {
        row(lines, [usual(stack), usual(&stack.replace(before, &format!("{lines}{before}")))], &[2])
    });
    assert_groups(engine, &rows);
}

fn each_language_has_its_own_rule(engine: Engine) {
    let typed = |kind: &str, stack| [usual(stack), vec![attr("exception.type", kind)]].concat();
    let chained = |function| {
        let first = PYTHON.replace("$F", function);
        usual(&format!(
            "{first}\nDuring handling of the above exception, another exception occurred:\n\n{PYTHON}"
        ))
    };
    let caused = |message, function| {
        usual(&format!(
            "{JAVA}Caused by: java.io.IOException: {message}\n\tat org.shop.Bank.{function}(Bank.java:5)\n\t... 3 more\n"
        ))
    };
    let in_go = |message| filled(GO, message, ["charge", "order"], 41);
    let deep = |sixth| {
        let frames = ["a", "b", "c", "d", "e", sixth]
            .map(|it| format!("main.{it}()\n\t/srv/{it}.go:1 +0x1\n"));
        usual(&format!("goroutine 1 [running]:\n{}", frames.concat()))
    };
    let unknown = |message, function, number| {
        filled(
            "** (Declined) $M\n    (shop 0.1.0) lib/till.ex:$N: Till.$F/2",
            message,
            [function, ""],
            number,
        )
    };
    let numbered = |stack: &str| [2, 135].map(|it| filled(stack, "no", ["charge", "order"], it));
    let in_node = |kind, message| {
        thrown(kind, message, &format!("Error: {message}\n    at TCP.done (node:net:1555:16)"))
    };
    let of_page = |page| usual(&format!("Declined: $M\n    at /srv/(shop)/{page}/page.js:1:2"));
    assert_groups(
        engine,
        &[
            row(
                "a .NET lambda",
                numbered(&format!("{DOTNET}\n at lambda_method$N(Closure)")),
                &[2],
            ),
            row(
                "a Java proxy",
                numbered(&format!("{JAVA}\tat jdk.proxy$N.$Proxy$N.a(Unknown Source)")),
                &[2],
            ),
            row(
                "a Rails view",
                ["__1_2", "___3_4"]
                    .map(|it| usual(&format!("{RUBY}\tfrom /a.erb:1:in `_a_erb{it}'"))),
                &[2],
            ),
            row(
                "only Node's frames",
                [
                    in_node("ECONNRESET", "reset"),
                    in_node("Error", "reset"),
                    in_node("Error", "gone"),
                ],
                &[2, 1],
            ),
            row(
                "a JavaScript cause",
                [
                    usual(JAVASCRIPT),
                    usual(&format!("{JAVASCRIPT}\ncaused by: Error\n    at q (/q.js:1:2)")),
                ],
                &[2],
            ),
            row("a bracket in a path", [of_page("cart"), of_page("pay")], &[1, 1]),
            row("a Python module", [usual(PYTHON), typed("shop.till.Declined", PYTHON)], &[2]),
            row("another Python type", [usual(PYTHON), typed("KeyError", PYTHON)], &[1, 1]),
            row("a Python chain", [usual(PYTHON), chained("parse"), chained("load")], &[3]),
            row("another Java type", [usual(JAVA), typed("Refused", JAVA)], &[1, 1]),
            row(
                "Java causes",
                [caused("reset", "send"), caused("closed", "send"), caused("reset", "read")],
                &[2, 1],
            ),
            row("a JavaScript code", [usual(JAVASCRIPT), typed("E_CARD", JAVASCRIPT)], &[2]),
            row(
                "another JavaScript type",
                [usual(JAVASCRIPT), usual(&JAVASCRIPT.replace("Declined", "TypeError"))],
                &[1, 1],
            ),
            row(
                "one Go middleware",
                [in_go("order 17 is gone"), in_go("order 3 is gone"), in_go("no funds")],
                &[2, 1],
            ),
            row("a deep Go stack", [deep("f"), deep("g")], &[2]),
            row(
                "an unknown language",
                [
                    unknown("no funds", "charge", 3),
                    unknown("stolen", "charge", 88),
                    unknown("stolen", "refund", 88),
                ],
                &[2, 1],
            ),
        ],
    );
}

fn without_frames_the_masked_message_counts(engine: Engine) {
    let alike = [
        ["user 7 is gone", "user 81234 is gone"],
        ["no key 'gold'", "no key 'a b'"],
        ["parsing \"x\": bad", "parsing \"tea for two\": bad"],
        ["ada@example.org bounced", "b.c+d@mail.example.com bounced"],
        ["card tok_7ec2b131 declined", "card tok_ab9 declined"],
        ["token qZkTwPxa expired", "token MhRbXeLwsK expired"],
        ["dial 10.0.0.7:5432: refused", "dial 192.168.1.20:80: refused"],
    ];
    let apart = [
        ["disk full", "disk gone"],
        ["no PaymentMethod", "no ShippingAddress"],
        ["can't read, won't retry", "can't write, won't retry"],
    ];
    let pair = |messages: [&str; 2], sizes: &[u64]| {
        row(messages[0], messages.map(|it| thrown("Oops", it, "")), sizes)
    };
    let mut rows =
        [&alike.map(|it| pair(it, &[2]))[..], &apart.map(|it| pair(it, &[1, 1]))].concat();
    rows.push(row("two types", [thrown("A", "full", ""), thrown("B", "full", "")], &[1, 1]));
    // Some have parts with no digit, and the first has none at all.
    let uuids: [_; 200] = std::array::from_fn(|index| {
        let hex = format!(
            "{:032x}",
            u128::MAX.wrapping_sub(index as u128 * 0x009e_3779_b97f_4a7c_15f3_9cc0_605c_edc8)
        );
        let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        thrown("Oops", &format!("order {uuid} is late"), "")
    });
    rows.push(row("UUIDs", uuids, &[200]));
    assert_groups(engine, &rows);
}

/// SDKs cut a long stack anywhere, and a message may hold anything.
fn malformed_stacks_are_stored_and_counted(engine: Engine) {
    let mut stacks = Vec::new();
    for template in [PYTHON, JAVA, JAVASCRIPT, DOTNET, RUBY, PHP, GO] {
        let stack = template.replace("$N", "7").replace("$F", "é").replace("shop", "ж");
        for (at, _) in stack.char_indices() {
            stacks.extend([stack[..at].to_owned(), stack[at..].to_owned()]);
        }
    }
    let pieces = [
        "\tat ",
        "at (",
        "  File \"",
        "#0 ",
        "goroutine 1 [",
        ":in `",
        "(",
        "'",
        "a@",
        "0-",
        "\n",
        "é",
    ];
    stacks.extend(pieces.map(|piece| piece.repeat(100_000 / piece.len())));
    let logs = records(stacks.iter().map(|stack| log_with("", thrown("Odd", stack, stack))));
    let mut server = Server::start(engine);
    server.store(&logs);
    for _ in ["open", "sealed"] {
        assert_eq!(server.get(Query::first_day("overview"))["totals"]["exceptions"], logs.len());
        let counts = server.column(
            Query::first_day("exceptions").with("limit", 10_000),
            "exceptions",
            "count",
        );
        assert_eq!(items(&counts).iter().flat_map(Value::as_u64).sum::<u64>(), logs.len() as u64);
        server.restart();
    }
}
